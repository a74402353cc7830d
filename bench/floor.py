"""The least time that a workload could take on this machine, found without Fusile's help."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# PyTorch computes the scores that a causal mask then hides; a kernel need not.
UNAVOIDABLE_SHARE_OF_FLOPS = {"softcap_attention": 0.5}


@dataclass(frozen=True)
class Cost:
    flops: float  # Of matrix products and direct convolutions.
    bytes: int  # Inputs, weights and outputs, once each.


@dataclass(frozen=True)
class Ceilings:
    flops_per_second: float
    bytes_per_second: float

    def floor_seconds(self, cost: Cost) -> float:
        return max(cost.flops / self.flops_per_second, cost.bytes / self.bytes_per_second)


def count_cost(workload: str, module: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> Cost:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    # The counter sees the products inside attention only when they are spelled out.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        module(*inputs)
    # Only a few rows of an embedding table are read.
    tables = [layer.weight for layer in module.modules() if isinstance(layer, torch.nn.Embedding)]
    tensors = [*inputs, *outputs, *module.state_dict().values()]
    return Cost(
        flops=counter.get_total_flops() * UNAVOIDABLE_SHARE_OF_FLOPS.get(workload, 1),
        bytes=sum(tensor.nbytes for tensor in tensors) - sum(table.nbytes for table in tables),
    )


def measure_ceilings(threads: int) -> Ceilings:
    """Builds ceilings.cpp for this processor and runs it."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "ceilings"
        flags = ["-std=c++20", "-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
        source = Path(__file__).with_name("ceilings.cpp")
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
        return Ceilings(*map(float, subprocess.check_output([program, str(threads)]).split()))
