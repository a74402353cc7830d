"""The peer "library": for some workloads, a hand-picked call that is faster than what any compiler makes of them."""

import functools
from collections.abc import Callable
from typing import Any

from bench.exports import Export


def matmul_nbits(export: Export) -> bytes:
    from onnx import TensorProto, helper, load, numpy_helper

    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in load(export.model).graph.initializer}
    columns, blocks, _ = weights["scales"].shape
    depth = 2 * weights["packed"].shape[1]
    sizes: dict[str, Any] = {"K": depth, "N": columns, "block_size": depth // blocks}
    graph = helper.make_graph(
        [helper.make_node("MatMulNBits", ["input_0", "packed", "scales"], ["y"], domain="com.microsoft", **sizes)],
        export.workload,
        [helper.make_tensor_value_info("input_0", TensorProto.FLOAT, [1, depth])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, columns])],
        [
            numpy_helper.from_array(weights["packed"].reshape(columns, blocks, -1), "packed"),
            numpy_helper.from_array(weights["scales"].reshape(columns, blocks), "scales"),
        ],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


def nbits_in_onnxruntime(export: Export, inputs: Any, threads: int) -> Callable[[], list[Any]]:
    from bench.contestants import onnxruntime_call

    return onnxruntime_call(matmul_nbits(export), inputs, threads)


def weight_int4pack_mm(module: Any) -> Callable[..., Any]:
    import torch

    # PyTorch wants the first weight of a byte in its high half, and an addend beside each scale.
    weights = torch._convert_weight_to_int4pack(module.packed << 4 | module.packed >> 4, 8)
    scales = torch.cat([module.scales, torch.zeros_like(module.scales)], -1).transpose(0, 1).contiguous()
    return lambda x: torch._weight_int4pack_mm(x, weights, x.shape[1] // len(scales), scales)


def flex_attention(module: Any) -> Callable[..., Any]:
    import torch
    from torch.nn.attention import flex_attention as flex

    attend = torch.compile(flex.flex_attention, dynamic=False)

    @functools.cache
    def causal(length: int, device: Any) -> Any:
        return flex.create_block_mask(lambda b, h, query, key: query >= key, None, None, length, length, device)

    def cap(score: Any, batch: Any, head: Any, query: Any, key: Any) -> Any:
        return 30 * torch.tanh(score / 30)

    return lambda q, k, v: attend(q, k, v, cap, causal(q.shape[-2], q.device))


def csr_layer(module: Any) -> Callable[..., Any]:
    """On CUDA, PyTorch hands the sparse product to cuSPARSE."""
    import torch

    nodes = len(module.src) // 14  # As in workloads.py.
    edges = torch.stack([module.dst, module.src])
    csr = torch.sparse_coo_tensor(edges, module.norm[:, 0], (nodes, nodes), check_invariants=False).to_sparse_csr()
    return lambda x: torch.addmm(module.bias, csr @ x, module.w).relu_()


def in_pytorch(replace: Callable[[Any], Any], export: Export, inputs: Any, threads: int) -> Callable[[], list[Any]]:
    from bench.contestants import load_pytorch

    return load_pytorch(export, inputs, threads, replace)


# By workload. On the CPU, a loader as in contestants.py; on CUDA, a function from the module to its replacement.
CPU_CALLS: dict[str, Callable[..., Callable[[], list[Any]]]] = {
    "softcap_attention": functools.partial(in_pytorch, flex_attention),
    "int4_matvec": nbits_in_onnxruntime,
    "gcn_layer": functools.partial(in_pytorch, csr_layer),
}
CUDA_CALLS = {"softcap_attention": flex_attention, "int4_matvec": weight_int4pack_mm, "gcn_layer": csr_layer}
