"""Fetches all-MiniLM-L6-v2, a small sentence encoder, from Hugging Face."""

from dataclasses import dataclass

import huggingface_hub

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
INT8_FILE = "onnx/model_quantized.onnx"
PATIENCE_SECONDS = 15


class DownloadError(Exception):
    pass


@dataclass(frozen=True)
class Files:
    model: str
    tokenizer: str


def fetch(filename: str) -> str:
    cached = huggingface_hub.try_to_load_from_cache(REPOSITORY, filename)
    if isinstance(cached, str):
        return cached
    try:
        # A download retries for a long time, so first ask once whether the hub answers at all.
        url = huggingface_hub.hf_hub_url(REPOSITORY, "config.json")
        huggingface_hub.get_hf_file_metadata(url, timeout=PATIENCE_SECONDS)
        return str(huggingface_hub.hf_hub_download(REPOSITORY, filename))
    except Exception as error:  # The classes depend on the hub's HTTP library of the day.
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise DownloadError(f"{REPOSITORY} could not be downloaded ({cause})") from error


def download() -> Files:
    return Files(model=fetch("onnx/model.onnx"), tokenizer=fetch("tokenizer.json"))
