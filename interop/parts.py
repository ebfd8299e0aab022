"""The outside parts, installed at pinned versions into the cache on first use."""

import os
import subprocess
from pathlib import Path

from testbed import ROOT, Venv, cached, venv
from testbed.serving import program

FAKE_GCS_SERVER = "github.com/fsouza/fake-gcs-server@v1.56.1"
REQUIREMENTS = Path(__file__).with_name("requirements")


def clients() -> Venv:
    """What the tests import: Google's clients, its analyzer, file readers and dataframes."""
    return venv("clients", REQUIREMENTS / "clients.txt")


def spark() -> Venv:
    """PySpark alone. It takes pyarrow and pandas from the clients."""
    program("java", "Spark needs Java 25 or later; install it")
    return venv("spark", REQUIREMENTS / "spark.txt")


def airbyte() -> Venv:
    return venv("airbyte", REQUIREMENTS / "airbyte.txt")


def local_bigquery() -> Venv:
    return venv("local-bigquery", REQUIREMENTS / "local-bigquery.txt")


def singer() -> Venv:
    """The Singer SDK and tap-postgres."""
    return venv("singer", REQUIREMENTS / "singer.txt")


def meltano() -> Venv:
    return venv("meltano", REQUIREMENTS / "meltano.txt")


def z3_target() -> Venv:
    """The benchmark's peer, which `bench.peers.z3_target` runs."""
    return venv("bench-z3", ROOT / "bench" / "peers" / "z3.txt")


def postgresql() -> Path:
    """The folder of Debian's server programs."""
    if found := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return found[-1].parent
    raise FileNotFoundError("PostgreSQL is missing. Install Debian's package `postgresql`.")


def fake_gcs_server() -> Path:
    def build(path: Path) -> None:
        go = program("go", "fake-gcs-server is built with Go; install it")
        environment = os.environ | {"GOBIN": str(path.parent)}
        # Unoptimized, and without gRPC's unused modules, it builds far sooner.
        flags = ["-tags=disable_grpc_modules", "-gcflags=all=-N -l -dwarf=false", "-ldflags=-s"]
        subprocess.run([go, "install", *flags, FAKE_GCS_SERVER], check=True, env=environment)

    return cached(f"tools/{Path(FAKE_GCS_SERVER).name}/fake-gcs-server", build)


def duckdb_extensions(environment: Venv) -> list[Path]:
    """The extensions that came as packages. DuckDB would otherwise download them."""
    return sorted(environment.site_packages.glob("duckdb_extension_*/**/*.duckdb_extension"))
