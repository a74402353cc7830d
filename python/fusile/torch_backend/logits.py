"""Has the backward pass compute huge logits again. Each pass then takes them through the loss in chunks of rows."""

import torch
from torch import fx

from fusile.torch_backend.layout import bytes_of
from fusile.torch_backend.nodes import example_of, is_backward, is_pointwise, is_view, mark_recomputed

aten = torch.ops.aten

# As in passes/chunk_logits.cpp.
_CHUNKS = 8
_LEAST_BYTES = 1 << 30
_LEAST_COLUMNS_OF_DEPTH = 8
_LEAST_ROW_BYTES_OF_DEPTH = 8


def recompute_huge_logits(joint: fx.Graph) -> None:
    for logits in filter(_are_huge_logits, joint.nodes):
        steps = [logits]
        for node in steps:
            later = [x for x in node.users if not is_backward(x) and (is_view(x) or is_pointwise(x))]
            steps += [x for x in later if x not in steps]
        readers = {user for node in steps for user in node.users if not is_backward(user)}
        # Logits that are returned exist anyway, and the next layer's product is no loss.
        if any(user.target is aten.amax.default for user in readers) and joint.output_node() not in readers:
            mark_recomputed(steps)


def _are_huge_logits(node: fx.Node) -> bool:
    if node.target not in (aten.mm.default, aten.addmm.default) or is_backward(node):
        return False
    example, depth = example_of(node), example_of(node.args[-1]).shape[0]
    rows, columns = example.shape
    if not all(isinstance(size, int) for size in (rows, columns, depth)):
        return False
    is_wide = (
        columns >= _LEAST_COLUMNS_OF_DEPTH * depth and rows * example.itemsize >= _LEAST_ROW_BYTES_OF_DEPTH * depth
    )
    return is_wide and bytes_of(example) >= _LEAST_BYTES and rows % _CHUNKS == 0
