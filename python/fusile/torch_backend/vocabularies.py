"""Pads the classes of `cross_entropy(linear(h))`, so that the rows of its logits are aligned.

With a vocabulary such as 30,522, three products and two passes would otherwise read them without TMA or vectors. The
further classes get a logit of -inf, and so change neither the loss nor its gradients.
"""

import inspect
import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusile.torch_backend.composites import whole_linear

# In elements: what TMA asks of a row of 16-bit ones, and a line of the cache.
_LEAST_UNIT, _UNIT = 8, 64
_FEWEST_CLASSES = 1024
_CASTS = ("float", "to", "contiguous")
_RESHAPES = ("view", "reshape", "flatten", torch.reshape, torch.flatten)


def _padded_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    further = -len(weight) % _UNIT
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    return whole_linear(input, F.pad(weight, (0, 0, 0, further)), F.pad(bias, (0, further), value=-torch.inf))


def _without_padding(logits: Tensor, classes: int) -> Tensor:
    return logits[..., :classes].contiguous()


def _padded_loss(logits: Tensor, target: Tensor, classes: int, ignore_index: int, reduction: str) -> Tensor:
    """A label of a further class must stay out of range."""
    beyond = max(logits.shape[-1], ignore_index + 1)
    target = torch.where((target >= classes) & (target != ignore_index), beyond, target)
    return F.cross_entropy(logits.flatten(0, -2), target, ignore_index=ignore_index, reduction=reduction)


def pad_vocabularies(module: fx.GraphModule) -> None:
    """It comes after `keep_composites_whole`."""
    for loss in module.graph.find_nodes(op="call_function", target=F.cross_entropy):
        given = inspect.signature(F.cross_entropy).bind(*loss.args, **loss.kwargs)
        given.apply_defaults()
        if _is_plain(**given.arguments) and (steps := _steps_from_linear(given.arguments["input"])):
            _pad(loss, steps, given.arguments)
    module.recompile()


def _example(node: fx.Node) -> Any:
    return node.meta["example_value"]


def _is_plain(input: fx.Node, target: fx.Node, ignore_index: Any, reduction: str, **others: Any) -> bool:
    classes = _example(input).shape[-1]
    has_labels = _example(input).dim() == 2 and _example(target).dtype == torch.int64 and isinstance(ignore_index, int)
    is_odd = isinstance(classes, int) and classes >= _FEWEST_CLASSES and classes % _LEAST_UNIT != 0
    return has_labels and is_odd and others.pop("label_smoothing") == 0 and all(x is None for x in others.values())


def _steps_from_linear(logits: fx.Node) -> list[fx.Node]:
    """The linear layer, and the casts and slices of rows that follow it. Reshapes may come last, and are left out."""
    steps: list[fx.Node] = []
    node, classes = logits, _example(logits).shape[-1]
    while isinstance(node, fx.Node) and _has_classes(node, classes) and not _may_be_written(node):
        if node.target is whole_linear:
            return [node, *steps] if _example(node).itemsize == 2 else []
        if _is_cast(node) or _slices_rows(node):
            steps.insert(0, node)
        elif node.target not in _RESHAPES or any(map(_slices_rows, steps)):
            break
        node = node.args[0]
    return []


def _has_classes(node: fx.Node, classes: int) -> bool:
    example = node.meta.get("example_value")
    return (
        isinstance(example, Tensor)
        and node.op != "placeholder"
        and example.dim() > 1
        and statically_known_true(example.shape[-1] == classes)
    )


def _may_be_written(node: fx.Node) -> bool:
    return bool(_example(node)._version)


def _is_cast(node: fx.Node) -> bool:
    return node.target in _CASTS and len(node.all_input_nodes) == 1


def _slices_rows(node: fx.Node) -> bool:
    if node.target is not operator.getitem:
        return False
    index = node.args[1] if isinstance(node.args[1], tuple) else (node.args[1],)
    reaches_classes = Ellipsis in index or len(index) == _example(node).dim()
    is_basic = all(x is Ellipsis or isinstance(x, slice) for x in index)
    return is_basic and (not reaches_classes or index[-1] in (Ellipsis, slice(None)))


def _pad(loss: fx.Node, steps: list[fx.Node], given: dict[str, Any]) -> None:
    graph, linear = loss.graph, steps[0]
    classes = _example(linear).shape[-1]
    with graph.inserting_before(linear):
        logits = graph.node_copy(linear)
    logits.target = _padded_linear
    linear.target, linear.args, linear.kwargs = _without_padding, (logits, classes), {}
    with graph.inserting_before(loss):
        for step in steps[1:]:
            earlier, logits = logits, graph.node_copy(step)
            logits.update_arg(0, earlier)
    loss.target, loss.kwargs = _padded_loss, {}
    loss.args = (logits, given["target"], classes, given["ignore_index"], given["reduction"])
