"""Installs bqferry as a user would, each way in a clean place, and runs its three commands there.

`pip` and `cargo` take the last commit, and `wheel` the working tree. Each compiles everything.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from testbed import ROOT
from testbed.sandbox import DROPPED_PREFIXES

# On Linux, patchelf lets maturin copy OpenSSL into the wheel.
MATURIN = "maturin[patchelf]==1.17.3" if sys.platform == "linux" else "maturin==1.17.3"
API = """
import bqferry
with bqferry.sandbox():
    bqferry.write(bqferry.query("SELECT 7 AS id"), "bq://p/d/t", location="US")
    assert bqferry.copy("bq://p/d/t", "t.csv").rows_written == 1
assert open("t.csv").read() == "id\\n7\\n"
"""


def run(*command: str | Path, cwd: Path) -> None:
    print("$", *command, file=sys.stderr, flush=True)
    subprocess.run(command, cwd=cwd, check=True)


def environment(folder: Path) -> Path:
    run(sys.executable, "-m", "venv", folder, cwd=folder.parent)
    return folder / "bin"


def by_wheel(folder: Path, options: argparse.Namespace) -> Path:
    wheel = options.wheel
    if not wheel:
        tools = environment(folder / "tools")
        run(tools / "pip", "install", "--quiet", MATURIN, cwd=folder)
        maturin = ["env", f"PATH={tools}{os.pathsep}{os.environ['PATH']}", "maturin"]
        run(*maturin, "build", "--profile", options.profile, "--out", folder, cwd=ROOT)
        (wheel,) = folder.glob("*.whl")
    programs = environment(folder / "installed")
    run(programs / "pip", "install", "--no-index", wheel.resolve(), cwd=folder)
    return programs


def by_pip(folder: Path, options: argparse.Namespace) -> Path:
    programs = environment(folder / "installed")
    settings = f"--config-settings=build-args=--profile={options.profile}"
    install = ["install", "--verbose", "--no-cache-dir", settings, f"git+{ROOT.as_uri()}"]
    run(programs / "pip", *install, cwd=folder)
    return programs


def by_cargo(folder: Path, options: argparse.Namespace) -> Path:
    source = ["--git", ROOT.as_uri(), "bqferry", "--locked", "--profile", options.profile]
    run("cargo", "install", *source, "--root", folder / "installed", cwd=folder)
    return folder / "installed" / "bin"


WAYS = {"wheel": by_wheel, "pip": by_pip, "cargo": by_cargo}


def try_out(programs: Path, home: Path) -> None:
    """With an empty home, and only these programs on the PATH."""
    home.mkdir()
    dropped = (*DROPPED_PREFIXES, "PYTHON", "XDG_", "STORAGE_")
    clean = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    clean |= {"HOME": str(home), "PATH": str(programs)}

    def output(program: str, *arguments: str) -> str:
        return subprocess.check_output([program, *arguments], cwd=home, env=clean, text=True)

    assert "That ran on an in-memory sandbox" in output("bqferry", "demo")
    assert json.loads(output("source-bigquery", "spec"))["type"] == "SPEC"
    assert "settings" in json.loads(output("target-bigquery", "--about", "--format", "json"))
    if (programs / "python").exists():
        output("python", "-c", API)


def main() -> None:
    parser = argparse.ArgumentParser("python3 -m interop.install", description=__doc__)
    parser.add_argument("ways", nargs="*", metavar="WAY", help=f"{', '.join(WAYS)}; default: all")
    parser.add_argument("--profile", choices=["release", "dev"], default="release")
    parser.add_argument("--target-dir", type=Path, help="cargo's, to use its libraries again")
    parser.add_argument("--wheel", type=Path, help="take this wheel instead of building one")
    options = parser.parse_args()
    if unknown := set(options.ways) - set(WAYS):
        parser.error(f"no way is named {', '.join(sorted(unknown))}")
    options.wheel = options.wheel and options.wheel.resolve()
    with tempfile.TemporaryDirectory(prefix="bqferry-install-") as scratch:
        target = options.target_dir or Path(scratch) / "target"
        os.environ["CARGO_TARGET_DIR"] = str(target.resolve())
        for way in options.ways or WAYS:
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                try_out(WAYS[way](Path(folder), options), Path(folder) / "home")
            print(f"Installed by {way}, the demo and the commands ran.", flush=True)


if __name__ == "__main__":
    main()
