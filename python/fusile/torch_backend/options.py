"""The `options=` of torch.compile."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fusile import Error

_MODEL_OPTIONS = ("tune", "libraries", "precision", "fuse", "threads")


@dataclass(frozen=True)
class Options:
    freeze: bool
    for_models: Mapping[str, Any]  # GraphBuilder.compile checks their values.


def parse_options(options: Mapping[str, Any] | None, mode: str | None) -> Options:
    known = ", ".join(("freeze", *_MODEL_OPTIONS))
    if mode is not None:
        raise Error(f'the fusile back end has no mode "{mode}"; it takes options={{…}} with {known}')
    for_models = dict(options or {})
    freeze = for_models.pop("freeze", False)
    if not isinstance(freeze, bool):
        raise Error(f"freeze must be True or False, not {freeze!r}")
    for name in for_models:
        if name not in _MODEL_OPTIONS:
            raise Error(f'there is no option "{name}"; the options are {known}')
    return Options(freeze, for_models)
