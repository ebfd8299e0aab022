"""Named virtual environments, made from pinned requirement files."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from testbed.cache import cache_folder, cached, locked

UV = "uv==0.14.0"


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


def venv(
    name: str,
    requirements: Path,
    *,
    python: str | Path = sys.executable,
    dependencies: bool = True,
) -> Venv:
    """The environment `name`, made afresh only when `requirements` has changed.

    `python` is a path, or the version of an installed Python such as "3.13".
    Without `dependencies`, only the listed packages are installed.
    """
    made = Venv(cache_folder() / "venvs" / name)
    stamp = made.folder / "requirements.txt"
    wanted = requirements.read_text()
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

    program = cached(f"tools/{UV.replace('==', '-')}", install) / "bin" / "uv"
    subprocess.run([program, "--quiet", "--no-python-downloads", *arguments], check=True)
