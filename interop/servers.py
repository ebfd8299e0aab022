"""Outside servers, on loopback, for as long as a `with` block lasts."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from interop import parts
from testbed.serving import HOST, free_ports, serving

Environment = dict[str, str]


@contextmanager
def fake_gcs_server(folder: Path, environment: Environment) -> Iterator[Environment]:
    """Yields `environment` with Cloud Storage moved to the server."""
    (port,) = free_ports(1)
    address = f"{HOST}:{port}"
    command = [str(parts.fake_gcs_server()), "-scheme", "http", "-backend", "memory"]
    command += ["-host", HOST, "-port", str(port)]
    # It names itself in upload addresses, and local-bigquery reads objects at its public host.
    command += ["-external-url", f"http://{address}", "-public-host", address]
    with serving(command, port, folder, environment):
        yield environment | {"STORAGE_EMULATOR_HOST": f"http://{address}"}


@contextmanager
def local_bigquery(folder: Path, environment: Environment) -> Iterator[Environment]:
    """Yields `environment` with BigQuery moved to the server, whose jobs use its Cloud Storage."""
    installed = parts.local_bigquery()
    for extension in parts.duckdb_extensions(installed):
        home = folder / ".duckdb" / "extensions" / extension.parent.name / "linux_amd64"
        home.mkdir(parents=True, exist_ok=True)
        (home / extension.name).symlink_to(extension)
    port, grpc_port = free_ports(2)
    command = [str(installed.program("local-bigquery")), "--data-dir", str(folder / "data")]
    command += ["--host", HOST, "--port", str(port), "--grpc-port", str(grpc_port)]
    with serving(command, port, folder, environment | {"HOME": str(folder)}):
        yield environment | {
            "BIGQUERY_EMULATOR_HOST": f"http://{HOST}:{port}",
            "BIGQUERY_STORAGE_EMULATOR_HOST": f"{HOST}:{grpc_port}",
        }


@contextmanager
def postgresql() -> Iterator[str]:
    """Yields the address of an empty database. The server refuses to run as root."""
    programs, (port,) = parts.postgresql(), free_ports(1)
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="bqferry-") as folder:
        if user:
            shutil.chown(folder, user)

        def run(program: str, *arguments: str) -> None:
            command = [str(programs / program), "--pgdata", f"{folder}/data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--no-sync", "--username=postgres", "--auth=trust", "--encoding=UTF8")
        options = f"-F -h {HOST} -p {port} -k {folder} -c wal_level=logical"
        run("pg_ctl", "start", "--log=log", "-o", options)
        try:
            yield f"postgresql://postgres:unused@{HOST}:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
