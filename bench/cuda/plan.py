"""What a run on the GPU measures."""

from dataclasses import dataclass
from typing import Any

from bench.library_calls import CUDA_CALLS
from bench.race import TUNED

PEER_NAMES = ("eager", "inductor", "autotune", "library")
# Products are little or none of the first four, and Inductor would take many minutes over a ResNet's convolutions.
NOT_AUTOTUNED = ("elementwise_chain", "residual_rmsnorm", "gcn_layer", "fft_conv", "resnet50_b1", "resnet50_batch")

# A bare product, for which eager PyTorch calls cuBLAS. It is no part of the geometric mean.
MATMUL_SIDE = 4096
MATMUL = f"matmul_{MATMUL_SIDE}"


@dataclass(frozen=True)
class Plan:
    peers: tuple[str, ...]
    rounds: int
    tune: bool
    profile: bool
    jobs: int
    timeout_seconds: float
    through: str

    @property
    def turn_timeout_seconds(self) -> float:
        return 30

    def make_contest(self, workload: str) -> Any:
        """In the worker, which alone loads PyTorch."""
        from bench.cuda.contest import Contest

        return Contest(workload, self)

    def contestants_of(self, workload: str) -> list[str]:
        applies = {"library": workload in CUDA_CALLS, "autotune": workload not in NOT_AUTOTUNED}
        peers = [peer for peer in self.peers if applies.get(peer, True)]
        return ["fusile", *([TUNED] if self.tune else []), *(["eager"] if workload == MATMUL else peers)]
