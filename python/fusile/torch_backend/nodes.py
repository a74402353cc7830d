"""Questions about the nodes of a functional ATen graph."""

import functools
import operator
import re
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import CheckpointPolicy

aten = torch.ops.aten

# In the `meta` of a write: its readers take the value from the written input, so that it is stored nowhere else.
IS_ONLY_COPY = "fusile_is_only_copy"
# In the `meta` of a node whose operands eager PyTorch does not take: what it says of them.
REFUSAL = "fusile_refusal"

# In the `meta` of a node from the disk cache, in place of the stack of modules that called it.
MODULE_PATH = "fusile_module_path"
# In the `kernel_options` of FlexAttention: the gradient of its `score_mod` is not that of its arithmetic.
HAS_OWN_GRADIENT = "FUSILE_HAS_OWN_GRADIENT"

_CONTROL = ("cond", "while_loop", "scan", "associative_scan")


def example_of(node: fx.Node) -> Any:
    """The fake tensor, symbolic number or list of them that tracing found for the node."""
    return node.meta.get("val")


def examples_in(node: fx.Node) -> list[Any]:
    """The first result that there is, and each further one that is used."""
    example = example_of(node)
    if not isinstance(example, list | tuple):
        return [example]
    used = [x for user in node.users for x in tree_leaves(example_of(user)) if x is not None or not is_flex(node)]
    return used if used and is_control(node) else [*[x for x in example if x is not None][:1], *used]


def is_control(node: fx.Node) -> bool:
    """Whether it is a branch or a loop."""
    return isinstance(node.target, torch._ops.HigherOrderOperator) and node.target.name() in _CONTROL


def is_flex(node: fx.Node) -> bool:
    """Whether it is FlexAttention, or its backward pass."""
    return isinstance(node.target, torch._ops.HigherOrderOperator) and node.target.name().startswith("flex_attention")


def attribute_of(node: fx.Node) -> Any:
    """The constant tensor or the body that the node stands for, if any."""
    return operator.attrgetter(node.target)(node.graph.owning_module) if node.op == "get_attr" else None


def is_body(node: fx.Node) -> bool:
    return isinstance(attribute_of(node), fx.GraphModule)


def graphs_in(module: fx.GraphModule) -> list[fx.Graph]:
    """Its own, and those of its bodies."""
    return [part.graph for part in module.modules() if isinstance(part, fx.GraphModule)]


def name_of(node: fx.Node) -> str:
    """With the path of the module that called it, as in "layers.0.mlp/linear_4"."""
    path = module_path(node)
    return f"{path}/{node.name}" if path else str(node.name)


def module_path(node: fx.Node) -> str:
    if stack := node.meta.get("nn_module_stack"):
        return _dotted(next(reversed(stack.values()))[0])
    return str(node.meta.get(MODULE_PATH, ""))


@functools.lru_cache(1024)
def _dotted(path: str) -> str:
    """Dynamo spells a path as Python code: L['self']._modules['layers']._modules['0'].mlp"""
    return ".".join(part for part in re.findall(r"\w+", path.removeprefix("L["))[1:] if part != "_modules")


def is_weight(placeholder: fx.Node) -> bool:
    """Whether an input of Dynamo's graph is a parameter or a buffer."""
    source = getattr(placeholder, "_dynamo_source", None)
    is_buffer = source is not None and "._buffers[" in source.name
    return is_buffer or isinstance(placeholder.meta.get("example_value"), torch.nn.Parameter)


def is_view(node: fx.Node) -> bool:
    """Whether the result shares the memory of the first operand."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return node.target is aten._unsafe_view.default or bool(getattr(node.target, "is_view", False))


def base_of(node: fx.Node) -> fx.Node:
    while is_view(node):
        node = node.args[0]
    return node


def is_pointwise(node: fx.Node) -> bool:
    return node.target is aten._to_copy.default or torch.Tag.pointwise in getattr(node.target, "tags", ())


def is_backward(node: fx.Node) -> bool:
    return node.meta.get("partitioner_tag") in ("is_backward", "must_be_in_backward")


def is_assertion(node: fx.Node) -> bool:
    return node.target is aten._assert_async.msg


def is_collective(node: fx.Node) -> bool:
    """Whether it communicates between processes, or waits for that."""
    return getattr(node.target, "namespace", None) in ("_c10d_functional", "_dtensor")


def is_wait(node: fx.Node) -> bool:
    return is_collective(node) and node.target._opname == "wait_tensor"


def is_write(node: fx.Node) -> bool:
    """A functional graph changes an input in one place only: a copy at its end."""
    return node.target is aten.copy_.default


def reads_storage(node: fx.Node) -> bool:
    """Whether the result depends on where in its storage the operand lies."""
    return node.target in (aten.as_strided.default, aten.as_strided_scatter.default)


def with_views(node: fx.Node) -> list[fx.Node]:
    """The node and all that share its memory by being views of it."""
    found = [node]
    for base in found:
        found += [user for user in base.users if is_view(user) and user.args[0] is base]
    return found


def mark_recomputed(nodes: Iterable[fx.Node]) -> None:
    """Has the backward pass compute them again, unless a mark already says otherwise."""
    for node in nodes:
        node.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)
