"""Keeps a backward pass from drawing other random numbers than its forward pass did."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch._functorch.partitioners import must_recompute

from fusile import Error
from fusile.torch_backend.dropout import SEED
from fusile.torch_backend.nodes import attribute_of, example_of, examples_in, is_backward, is_body


def _draws(node: fx.Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    # Attention has the tag even without dropout.
    names = [parameter.name for parameter in node.target._schema.arguments]
    return "dropout_p" not in names or bool((dict(zip(names, node.args, strict=False)) | node.kwargs).get("dropout_p"))


def _has_draws_inside(node: fx.Node) -> bool:
    bodies = [attribute_of(body).graph for body in filter(is_body, node.all_input_nodes)]
    return any(_draws(inner) or _has_draws_inside(inner) for body in bodies for inner in body.nodes)


def forward_draws(joint: fx.Graph) -> list[fx.Node]:
    """The random tensors to save. For those of a checkpointed block, PyTorch restores the generator."""
    nodes = [node for node in joint.nodes if _draws(node) and not is_backward(node) and not must_recompute(node)]
    nodes += [user for node in nodes for user in node.users if user.target is operator.getitem]
    return [node for node in nodes if isinstance(example_of(node), Tensor)]


def seed_branches(joint: fx.Graph) -> None:
    """The gradient of a branch runs its arm again, so both run on a generator with one seed."""
    seeds: dict[int, fx.Node] = {}  # By the number that autograd gives a node and its gradient alike.
    for node in list(filter(_has_draws_inside, joint.nodes)):
        is_branch = node.target is torch.ops.higher_order.cond
        if is_backward(node) and not (is_branch and node.meta.get("seq_nr") in seeds):
            raise Error(f"the gradient of this {node.target.__name__} would draw its random numbers anew")
        if not is_branch:
            continue
        if not is_backward(node):
            like = next(x for x in examples_in(node) if isinstance(x, Tensor))
            with joint.inserting_before(node), like.fake_mode:
                seed = seeds[node.meta["seq_nr"]] = joint.call_function(SEED, (like.device,))
                seed.meta["val"] = like.new_empty((), dtype=torch.int64, requires_grad=False)
        node.target, node.args = seeded, (seeds[node.meta["seq_nr"]], node.target, *node.args)


def seeded(seed: Tensor, function: Callable[..., Any], *arguments: Any) -> Any:
    generator = torch.cuda.default_generators[seed.device.index] if seed.is_cuda else torch.default_generator
    state = generator.get_state()
    generator.manual_seed(int(seed))
    try:
        return function(*arguments)
    finally:
        generator.set_state(state)
