"""The `options=` and `mode=` of torch.compile, and the settings of PyTorch that they default to."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from fusile import Error

_MODEL_OPTIONS = ("tune", "libraries", "precision", "quantize", "fuse", "threads", "limits", "memory_limit", "passes")
# Inductor's modes, which libraries pass to any back end. Fusile replays CUDA graphs in all of them.
_TUNES_IN_MODE = {"default": False, "reduce-overhead": False, "max-autotune": True, "max-autotune-no-cudagraphs": True}


@dataclass(frozen=True)
class Options:
    freeze: bool
    given: Mapping[str, Any]  # GraphBuilder.compile checks their values.

    def for_model(self, device: Any) -> dict[str, Any]:
        """Dynamo compiles anew when one of these settings changes."""
        if device.type == "cpu":
            return {"device": "cpu", "threads": torch.get_num_threads(), **self.given}
        settings = (torch.backends.cuda.matmul, torch.backends.cudnn.conv)
        allows_tf32 = all(setting.fp32_precision == "tf32" for setting in settings)
        return {"device": str(device), "precision": "tf32" if allows_tf32 else None, **self.given}


def parse_options(options: Mapping[str, Any] | None, mode: str | None) -> Options:
    if mode is not None and mode not in _TUNES_IN_MODE:
        raise Error(f'there is no mode "{mode}"; the modes are {", ".join(_TUNES_IN_MODE)}')
    given = {"tune": _TUNES_IN_MODE[mode or "default"], **(options or {})}
    freeze = given.pop("freeze", False)
    if not isinstance(freeze, bool):
        raise Error(f"freeze must be True or False, not {freeze!r}")
    for name in given:
        if name not in _MODEL_OPTIONS:
            raise Error(f'there is no option "{name}"; the options are freeze, {", ".join(_MODEL_OPTIONS)}')
    return Options(freeze, given)
