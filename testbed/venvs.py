"""Named virtual environments, made from pinned requirement files."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from testbed.cache import cache_folder, cached, locked
from testbed.serving import program

UV = "uv==0.14.0"
# PyAirbyte and z3's target run on no current Python. Their pins ask for this one.
OLD = "3.11"


@dataclass(frozen=True)
class Venv:
    folder: Path

    @property
    def python(self) -> Path:
        return self.program("python")

    @property
    def site_packages(self) -> Path:
        return next(self.folder.glob("lib/python*/site-packages"))

    def program(self, name: str) -> Path:
        return self.folder / "bin" / name


def venv(name: str, requirements: Path, *, dependencies: bool = True) -> Venv:
    """The environment `name`, made afresh only when `requirements` or the Python has changed.

    Without `dependencies`, only the listed packages are installed.
    """
    made = Venv(cache_folder() / "venvs" / name)
    stamp = made.folder / "requirements.txt"
    pins = requirements.read_text()
    python = _old_python() if pins.startswith(f"# For Python {OLD}:") else Path(sys.executable)
    wanted = f"# {python.resolve()}\n{pins}"
    with locked(made.folder):
        if not (made.python.exists() and stamp.exists() and stamp.read_text() == wanted):
            print(f"Installing {requirements.name} into {made.folder}", file=sys.stderr)
            uv("venv", "--clear", "--no-project", "--python", python, made.folder)
            # Without bytecode, a program's first run would be slower than its later ones.
            options = ["--compile-bytecode", *([] if dependencies else ["--no-deps"])]
            uv("pip", "install", "--python", made.python, "-r", requirements, *options)
            stamp.write_text(wanted)
    return made


def uv(*arguments: str | Path) -> None:
    def install(folder: Path) -> None:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(folder), UV]
        subprocess.run(pip, check=True)

    installed = cached(f"tools/{UV.replace('==', '-')}", install) / "bin" / "uv"
    subprocess.run([installed, "--quiet", "--no-python-downloads", *arguments], check=True)


def _old_python() -> Path:
    name = f"python{OLD}"
    # A version manager's stub is on the PATH even where it cannot run.
    for folder in os.get_exec_path():
        found = shutil.which(name, path=folder)
        if found and subprocess.run([found, "--version"], capture_output=True).returncode == 0:
            return Path(found)

    def install(folder: Path) -> None:
        micromamba = program("micromamba", f"Some outside programs need {name}; install either")
        create = [micromamba, "create", "--yes", "--quiet", "--prefix", str(folder)]
        subprocess.run([*create, "--channel", "conda-forge", f"python={OLD}"], check=True)

    return cached(f"tools/{name}", install) / "bin" / name
