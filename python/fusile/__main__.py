"""Starts the `fusile` command, which lies in the package beside the library that it links."""

import os
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    os.execv(Path(__file__).with_name("fusile"), ["fusile", *sys.argv[1:]])


if __name__ == "__main__":
    main()
