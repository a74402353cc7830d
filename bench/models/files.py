"""Finds each model's ONNX file, and exports it the first time."""

import shutil
import subprocess
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

EXPORTS = Path(__file__).parents[2] / "build" / "models"
PUBLISHED = {"piper-ljspeech": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")}
# The exit status of an export that PyTorch has refused.
REFUSED = 3


class ExportError(Exception):
    """PyTorch cannot export the model."""


def origins_of(name: str) -> list[str]:
    return ["published"] if name in PUBLISHED else ["torchscript", "dynamo"]


def model_file(name: str, origin: str) -> Path:
    if origin == "published":
        return Path(hf_hub_download(*PUBLISHED[name]))
    folder = EXPORTS / name / origin
    if not folder.exists():
        unfinished = folder.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        with (unfinished / "export.log").open("w") as log:
            command = [sys.executable, "-m", "bench.models.export", name, origin, str(unfinished / "model.onnx")]
            if subprocess.run(command, stdout=log, stderr=log).returncode not in (0, REFUSED):
                raise RuntimeError(f"exporting {name} failed; see {log.name}")
        unfinished.rename(folder)
    if not (folder / "model.onnx").exists():
        raise ExportError("PyTorch cannot export it")
    return folder / "model.onnx"
