"""Finding the program under test."""

import functools
import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@functools.cache
def bqferry(*, release: bool = False) -> Path:
    """`$BQFERRY_BIN`, or else the binary that cargo builds here, beside the Python module."""
    if named := os.environ.get("BQFERRY_BIN"):
        return Path(named).resolve(strict=True)
    build = ["cargo", "build", "--workspace", "--message-format=json-render-diagnostics"]
    if release:
        build.append("--release")
    output = subprocess.run(build, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    executables = (json.loads(line).get("executable") for line in output.splitlines())
    return next(Path(path) for path in executables if path and Path(path).name == "bqferry")
