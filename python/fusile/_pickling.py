"""A pickled model holds its files and its options, so another machine needs neither. It compiles again there."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fusile._core import Model, load


def restore_model(files: Mapping[bytes, bytes], options: Mapping[str, Any]) -> Model:
    """Pickles name this function. The files come by location, and the graph's is empty."""
    # Trust was given to one file under one name, and the bytes have no name.
    kept = {name: value for name, value in options.items() if name != "trusted"}
    if len(files) == 1:
        return load(files[b""], **kept)
    # Nobody else knows these files, so the model can map them. Their bytes outlast the folder.
    with tempfile.TemporaryDirectory(prefix="fusile-") as folder:
        graph = Path(folder, Path(folder).name + ".onnx")
        for location, content in files.items():
            path = Path(folder, os.fsdecode(location)) if location else graph
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        kept["map_files"] = True
        return load(graph, **kept)
