"""Fresh Python processes, for what a process does only once or may not survive."""

import os
import subprocess
import sys
from pathlib import Path

PREAMBLE = f"""
import os, sys, threading
sys.path.append({str(Path(__file__).parent)!r})
import fusile
from small_models import *
"""


def python(script, cache=None, stderr=None, **variables):
    environment = os.environ | variables | ({"FUSILE_CACHE_DIR": str(cache)} if cache else {})
    command = [sys.executable, "-c", PREAMBLE + script]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=stderr, text=True)


def output_of(process):
    try:
        output, _ = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0
    return output.strip()
