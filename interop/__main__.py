"""`python3 -m interop [PYTEST_ARGUMENTS]`: installs the outside parts and runs the suite."""

import os
import subprocess
import sys

from interop import parts
from testbed import ROOT, bqferry


def main() -> int:
    python = parts.clients().python
    environment = os.environ | {"BQFERRY_BIN": str(bqferry())}
    command = [str(python), "-m", "pytest", *sys.argv[1:]]
    return subprocess.run(command, cwd=ROOT, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
