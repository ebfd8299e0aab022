"""The Python package, packed from the build that made the binary, so that nothing compiles twice.

Its metadata, commands and layout come from `pyproject.toml`, as maturin's do.
"""

import base64
import hashlib
import sys
import sysconfig
import tomllib
import zipfile
from pathlib import Path

from testbed.binary import ROOT
from testbed.venvs import Venv, uv


def pack(binary: Path, folder: Path) -> Path:
    """A wheel in `folder`, with the extension module that lies beside `binary`."""
    extension = binary.with_name("lib_native." + ("dylib" if sys.platform == "darwin" else "so"))
    if not extension.exists():
        raise FileNotFoundError(f"{extension} is missing. Run `cargo build --workspace`.")
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project, maturin = settings["project"], settings["tool"]["maturin"]
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    python = project["requires-python"].removeprefix(">=").replace(".", "")
    tag = f"cp{python}-abi3-{sysconfig.get_platform().replace('-', '_').replace('.', '_')}"
    name, source = f"{project['name']}-{version}", ROOT / maturin["python-source"]

    package = (source / maturin["module-name"].split(".")[0]).rglob("*")
    paths = (path for path in package if path.is_file() and path.suffix not in (".pyc", ".so"))
    files = {str(path.relative_to(source)): path.read_bytes() for path in paths}
    files[maturin["module-name"].replace(".", "/") + ".abi3.so"] = extension.read_bytes()
    scripts = [f"{command}={function}" for command, function in project["scripts"].items()]
    metadata = [
        "Metadata-Version: 2.4",
        f"Name: {project['name']}",
        f"Version: {version}",
        f"Summary: {project['description']}",
        f"Requires-Python: {project['requires-python']}",
        *(f"Requires-Dist: {need}" for need in project.get("dependencies", [])),
    ]
    for extra, needs in project["optional-dependencies"].items():
        metadata += [f"Requires-Dist: {need} ; extra == '{extra}'" for need in needs]
        metadata.append(f"Provides-Extra: {extra}")

    def describe(file: str, lines: list[str]) -> None:
        files[f"{name}.dist-info/{file}"] = "".join(f"{line}\n" for line in lines).encode()

    describe("METADATA", metadata)
    describe("WHEEL", ["Wheel-Version: 1.0", "Root-Is-Purelib: false", f"Tag: {tag}"])
    describe("entry_points.txt", ["[console_scripts]", *scripts])
    record = [f"{path},sha256={_digest(data)},{len(data)}" for path, data in files.items()]
    describe("RECORD", [*record, f"{name}.dist-info/RECORD,,"])

    wheel = folder / f"{name}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, data in files.items():
            archive.writestr(path, data)
    return wheel


def install(binary: Path, folder: Path, *partners: Venv) -> Venv:
    """A new environment in `folder` with that wheel. It also sees the packages of `partners`."""
    made = Venv(folder)
    uv("venv", "--no-project", "--python", sys.executable, folder)
    wheel = pack(binary, folder)
    uv("pip", "install", "--no-cache", "--compile-bytecode", "--python", made.python, wheel)
    wheel.unlink()
    (made.site_packages / "partners.pth").write_text(
        "".join(f"{partner.site_packages}\n" for partner in partners)
    )
    return made


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
