"""What a run of the zoo measures."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bench.cuda.plan import Plan

PEER_NAMES = ("eager", "inductor")


@dataclass(frozen=True)
class ZooPlan(Plan):
    device: str
    threads: int
    # The seconds of peers that do not run, by workload and name.
    earlier: Mapping[str, Mapping[str, float]]

    @property
    def turn_timeout_seconds(self) -> float:
        return self.timeout_seconds if self.device == "cpu" else super().turn_timeout_seconds

    def make_contest(self, workload: str) -> Any:
        from bench.zoo.contest import Contest

        return Contest(workload, self)

    def contestants_of(self, workload: str) -> list[str]:
        return ["fusile", *self.peers, *self.earlier.get(workload, {})]
