"""Runs clang-tidy on every core, and skips the files that have passed before.

A pass is remembered by the contents of the file and of all that it includes, its flags, the configuration and the
version of clang-tidy. The record lies outside the checkout, so that a fresh clone profits from it.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# From this version on it skips the system headers, which took half of its time.
CLANG_TIDY = "clang-tidy-22"
ROOT = Path(__file__).resolve().parents[1]
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fusile-clang-tidy"
# For a file that the usual build leaves out.
PLAIN_COMMAND = ["c++", "-std=c++20", "-Wall", "-Wextra", *(f"-I{ROOT / name}" for name in ("cli", "include", "src"))]


def read_commands(build: Path) -> dict[Path, list[str]]:
    """Each file's compiler and flags, without the input and the output."""
    commands = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        # A batch of a unity build includes its files, which are checked one by one.
        members = re.findall(r'^#include "(.+\.cpp)"', Path(entry["file"]).read_text(), re.MULTILINE)
        for file in members or [entry["file"]]:
            commands[Path(file).resolve()] = words[: words.index("-o")]
    return commands


@functools.cache
def digest_of(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def fingerprint(source: Path, command: list[str], setting: str) -> str:
    rule = subprocess.run([*command, "-M", source], capture_output=True, text=True).stdout
    included = shlex.split(rule.replace("\\\n", " "))[1:]
    text = " ".join([setting, str(source), *command, *map(digest_of, included)])
    return hashlib.sha256(text.replace(str(ROOT), "").encode()).hexdigest()


def lint(source: Path, command: list[str], setting: str) -> bool:
    record = PASSES / fingerprint(source, command, setting)
    if record.exists():
        return True
    result = subprocess.run([CLANG_TIDY, "--quiet", source, "--", *command[1:]], capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
        return False
    record.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("sources", type=Path, nargs="+")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()

    commands = read_commands(arguments.build)
    setting = subprocess.check_output([CLANG_TIDY, "--version"], text=True) + (ROOT / ".clang-tidy").read_text()
    sources = [source.resolve() for source in arguments.sources]
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = list(pool.map(lambda source: lint(source, commands.get(source, PLAIN_COMMAND), setting), sources))
    print(f"clang-tidy: {sum(passed)} of {len(sources)} files are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
