"""How well the cost model estimates the kernels that a profile measured."""

import statistics
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from bench.race import KernelTime, Result

if TYPE_CHECKING:
    from fusile import KernelReport, Report

GOOD_FACTOR = 1.5
BAD_FACTOR = 3
# Of its model's time, from which a bad estimate is listed.
NOTABLE_SHARE = 0.01


@dataclass
class Profile:
    text: str
    kernels: list[KernelTime] = field(default_factory=list)

    @staticmethod
    def of_all(profiles: Mapping[str, "Profile"]) -> "Profile":
        """Every contestant's text, and Fusile's kernels."""
        kernels = profiles["fusile"].kernels if "fusile" in profiles else []
        return Profile("\n".join(profile.text for profile in profiles.values()), kernels)


def nodes_text(kernel: "KernelReport") -> str:
    return textwrap.shorten(" ".join(name.rpartition("/")[2] for name in kernel.nodes), width=110, placeholder=" …")


def profile_of_reports(title: str, reports: Sequence["Report"]) -> Profile:
    """From Fusile's own profile. Equal kernels share a line."""
    equal: dict[str, list[KernelReport]] = {}
    for graph, report in enumerate(reports):
        for kernel in report.kernels:
            if kernel.measured_us is not None:
                equal.setdefault(f"{graph}.{kernel.code}", []).append(kernel)
    times = []
    for name, kernels in equal.items():
        launches = [kernel.launches for kernel in kernels]
        us = statistics.fmean(kernel.launches * (kernel.measured_us or 0) for kernel in kernels)
        estimated_us = statistics.fmean(kernel.estimated_us for kernel in kernels)
        description = f"{kernels[0].description} [{nodes_text(kernels[0])}]"
        times.append(KernelTime(name, description, sum(launches), us / statistics.fmean(launches), estimated_us))
    lines = [f"\n{title}: {sum(time.launches for time in times):g} launches, {total_us(times):.1f} µs", HEADER]
    return Profile("\n".join([*lines, *map(line, times)]), times)


HEADER = f"{'total µs':>10}{'count':>6}{'each':>10}{'estimate':>10}  kernel"


def line(kernel: KernelTime) -> str:
    times = f"{total_us([kernel]):10.1f}{kernel.launches:6g}{kernel.us:10.1f}{kernel.estimated_us:10.1f}"
    return f"{times}  {kernel.description}"


def total_us(kernels: Sequence[KernelTime]) -> float:
    return sum(kernel.launches * kernel.us for kernel in kernels)


def is_within(factor: float, kernel: KernelTime) -> bool:
    return kernel.us <= factor * kernel.estimated_us and kernel.estimated_us <= factor * kernel.us


def well_estimated(kernels: Sequence[KernelTime]) -> float:
    return total_us([kernel for kernel in kernels if is_within(GOOD_FACTOR, kernel)]) / total_us(kernels)


def badly_estimated(kernels: Sequence[KernelTime]) -> list[KernelTime]:
    least_us = NOTABLE_SHARE * total_us(kernels)
    return [kernel for kernel in kernels if total_us([kernel]) > least_us and not is_within(BAD_FACTOR, kernel)]


def summary(results: Sequence[Result]) -> str:
    profiled = {result.workload: result.kernels for result in results if result.kernels}
    if not profiled:
        return "\nNo kernel was profiled."
    lines = [f"\nShare of the kernels' time whose estimate is within a factor of {GOOD_FACTOR}:"]
    lines += [f"{workload:<22}{well_estimated(kernels):>6.0%}" for workload, kernels in profiled.items()]
    lines.append(f"{'all their time':<22}{well_estimated([k for each in profiled.values() for k in each]):>6.0%}")
    lines.append(f"{'mean of the models':<22}{statistics.mean(map(well_estimated, profiled.values())):>6.0%}")
    bad = [f"{name:<22}{line(kernel)}" for name, kernels in profiled.items() for kernel in badly_estimated(kernels)]
    lines.append(f"\n{len(bad)} kernels take over {NOTABLE_SHARE:.0%} of their model and are off by {BAD_FACTOR}.")
    return "\n".join([*lines, *([f"{'':<22}{HEADER}", *bad] if bad else [])])
