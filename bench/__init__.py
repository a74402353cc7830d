"""Times Fusile and its peers on the same workloads, in the same run. Start it with `python -m bench`."""

import os

# ONNX Runtime would report to its maker, on a thread beside those that are timed.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
