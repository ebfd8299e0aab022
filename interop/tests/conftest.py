import importlib
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest

import testbed
from interop import kafka_servers, parts, servers
from testbed import wheel

pytest.register_assert_rewrite("interop.tests.bed", "interop.tests.kafka", "interop.tests.values")

from interop.tests.bed import Bed  # noqa: E402


def pytest_collection_modifyitems(items):
    # These judge what all the others have sent.
    items.sort(key=lambda item: "traffic" in item.fixturenames)


@pytest.fixture(scope="session")
def log_folder(tmp_path_factory):
    """Where the sandbox logs. It may already hold the logs of `cargo test`."""
    return Path(os.environ.get("BQFERRY_SANDBOX_LOG") or tmp_path_factory.mktemp("log"))


@pytest.fixture(scope="session", autouse=True)
def sandbox(log_folder):
    """While it runs, this process too has an environment that leads nowhere else."""
    with (
        mock.patch.dict(os.environ, BQFERRY_SANDBOX_LOG=str(log_folder)),
        testbed.sandbox("--no-quotas") as running,
        mock.patch.dict(os.environ, running.environment(), clear=True),
    ):
        yield running


@pytest.fixture(scope="session")
def fake_gcs_server(sandbox, tmp_path_factory):
    with servers.fake_gcs_server(tmp_path_factory.mktemp("gcs"), sandbox.environment()) as moved:
        yield moved


@pytest.fixture(scope="session")
def local_bigquery(fake_gcs_server, tmp_path_factory):
    with servers.local_bigquery(tmp_path_factory.mktemp("bigquery"), fake_gcs_server) as moved:
        yield moved


@pytest.fixture(scope="session")
def broker(sandbox, tmp_path_factory):
    with kafka_servers.broker(tmp_path_factory.mktemp("kafka")) as running:
        yield running


@pytest.fixture(scope="session")
def connect(broker, tmp_path_factory):
    with kafka_servers.connect(tmp_path_factory.mktemp("connect"), broker) as running:
        yield running


@pytest.fixture
def bed(sandbox, tmp_path):
    return Bed(sandbox.environment(), tmp_path)


@pytest.fixture
def outside(local_bigquery, tmp_path):
    """A bed on local-bigquery and fake-gcs-server, in which the sandbox has no part."""
    return Bed(local_bigquery, tmp_path)


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """An environment with the wheel, which also sees what this process sees."""
    folder = tmp_path_factory.mktemp("wheel") / "venv"
    yield wheel.install(testbed.bqferry(), folder, parts.clients())
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def bqferry(installed):
    """The installed package, imported here."""
    with mock.patch.object(sys, "path", [str(installed.site_packages), *sys.path]):
        yield importlib.import_module("bqferry")
