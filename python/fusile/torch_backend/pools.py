"""The gradient of a max pool asks for its input, of which it needs only the shape, and for indices of 64 bits."""

import math
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusile.torch_backend.nodes import example_of

aten = torch.ops.aten

# With the number of their spatial axes.
_GRADIENTS = {aten.max_pool2d_with_indices_backward.default: 2, aten.max_pool3d_with_indices_backward.default: 3}


def save_less_for_pools(joint: fx.Graph) -> None:
    for gradient in [node for node in joint.nodes if node.target in _GRADIENTS]:
        _, x, *_, places = gradient.args
        example = example_of(x)
        if all(isinstance(size, int) for size in (*example.shape, *example.stride())):
            how = {"dtype": example.dtype, "device": example.device}
            gradient.update_arg(
                1, _before(gradient, example, aten.empty_strided.default, (example.shape, example.stride()), how)
            )
        count = math.prod(example.shape[-_GRADIENTS[gradient.target] :])
        fitting = [
            dtype for dtype in (torch.int16, torch.int32) if statically_known_true(count <= torch.iinfo(dtype).max)
        ]
        if fitting and "recompute" not in places.meta:
            _save_as(fitting[0], places, gradient)


def _before(reader: fx.Node, example: Any, *call: Any) -> fx.Node:
    with reader.graph.inserting_before(reader):
        node = reader.graph.call_function(*call)
    node.meta = reader.meta | {"val": example}
    return node


def _save_as(dtype: Any, places: fx.Node, gradient: fx.Node) -> None:
    with places.graph.inserting_after(places):
        narrow = places.graph.call_function(aten._to_copy.default, (places,), {"dtype": dtype})
    with example_of(places).fake_mode:
        narrow.meta = places.meta | {"val": example_of(places).to(dtype)}
    wide = _before(gradient, example_of(places), aten._to_copy.default, (narrow,), {"dtype": torch.int64})
    gradient.replace_input_with(places, wide)
