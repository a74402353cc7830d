"""What a run on the GPU measures."""

from dataclasses import dataclass

from bench.library_calls import CUDA_CALLS

PEER_NAMES = ("eager", "inductor", "autotune", "library")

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

    def contestants_of(self, workload: str) -> list[str]:
        peers = [peer for peer in self.peers if peer != "library" or workload in CUDA_CALLS]
        return ["fusile", *(["eager"] if workload == MATMUL else peers)]
