"""Has AOTAutograd trace Dynamo's graph into functional ATen operators, and makes a `Pass` of each result."""

from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._dynamo.utils import counters, flatten_graph_inputs
from torch._functorch.aot_autograd import aot_module_simplified
from torch.utils._pytree import tree_leaves

from fusile.torch_backend.assertions import drop_needless_assertions
from fusile.torch_backend.byte_images import resizing_bytes_like_eager
from fusile.torch_backend.composites import keep_composites_whole
from fusile.torch_backend.decompositions import tracing_table
from fusile.torch_backend.donation import reuse_saved_tensors, take_saved_tensors
from fusile.torch_backend.dropout import share_seeds
from fusile.torch_backend.nodes import is_weight
from fusile.torch_backend.options import Options
from fusile.torch_backend.overlaps import redirect_writes_to_expanded
from fusile.torch_backend.passes import BackwardPass, ForwardPass, Pass
from fusile.torch_backend.resizing import resize_nearest
from fusile.torch_backend.saving import split_passes
from fusile.torch_backend.tidying import tidy
from fusile.torch_backend.vocabularies import pad_vocabularies


def trace(module: fx.GraphModule, example_inputs: Sequence[Any], options: Options) -> Callable[..., Any]:
    are_weights = list(map(is_weight, module.graph.find_nodes(op="placeholder")))
    has_lists = any(isinstance(x, list | tuple | dict) for x in example_inputs)

    def compile_inference(aten: fx.GraphModule, _: Sequence[Any]) -> Pass:
        share_seeds(aten.graph)
        drop_needless_assertions(aten.graph)
        tidy(aten.graph)
        placeholders = aten.graph.find_nodes(op="placeholder") if options.freeze else ()
        frozen = [i for i, node in enumerate(placeholders) if _stands_for_weight(node, are_weights)]
        return Pass(aten, frozen).prepared(options)

    def compile_forward(aten: fx.GraphModule, _: Sequence[Any]) -> Pass:
        tidy(aten.graph)
        return ForwardPass(aten).prepared(options)

    def compile_backward(aten: fx.GraphModule, _: Sequence[Any]) -> Any:
        tidy(aten.graph)
        owned = take_saved_tensors()
        return torch._dynamo.disable(
            BackwardPass(aten, owned, reuse_saved_tensors(aten.graph, owned)).prepared(options)
        )

    def trace_flat(flat: Any, inputs: Sequence[Any]) -> Any:
        # Dynamo's own wrapper around it would import all of Inductor. From this count, the compiler of a distributed
        # module learns that the first call gives fake tensors.
        counters["aot_autograd"]["total"] += 1
        return aot_module_simplified(
            flat,
            inputs,
            fw_compiler=compile_forward,
            bw_compiler=torch._dynamo.disable(compile_backward),
            partition_fn=split_passes,
            inference_compiler=compile_inference,
            decompositions=tracing_table(_needs_gradients(module.graph)),
            keep_inference_input_mutations=True,
        )

    redirect_writes_to_expanded(module)
    keep_composites_whole(module)
    pad_vocabularies(module)
    # PyTorch takes nearest resizing apart before any table of decompositions is asked.
    with mock.patch("torch._decomp.decompositions._upsample_nearest", resize_nearest), resizing_bytes_like_eager():
        compiled: Callable[..., Any] = (
            flatten_graph_inputs(module, example_inputs, trace_flat)
            if has_lists
            else trace_flat(module, example_inputs)
        )
    return compiled


def _needs_gradients(graph: fx.Graph) -> bool:
    values = tree_leaves([node.meta.get("example_value") for node in graph.nodes if node.op != "placeholder"])
    return any(isinstance(value, torch.Tensor) and value.grad_fn is not None for value in values)


def _stands_for_weight(placeholder: fx.Node, are_weights: Sequence[bool]) -> bool:
    """The inputs of the ATen graph may be those of Dynamo's merged, or taken apart."""
    origin = placeholder.meta["desc"]
    if origin.is_param() or origin.is_buffer():
        return True
    is_plain = type(origin).__name__ == "PlainAOTInput"
    return is_plain and are_weights[origin.idx] and isinstance(placeholder.meta["val"], torch.Tensor)
