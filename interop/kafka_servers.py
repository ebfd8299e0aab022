"""A real broker with plain, TLS and SASL listeners, and a real Connect worker."""

import json
import os
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from testbed import kafka
from testbed.serving import HOST, START_SECONDS, free_ports, program, serving

USER = "ferry"
PASSWORD = "open-sesame"
LOGIN = "org.apache.kafka.common.security"


@dataclass(frozen=True)
class Broker:
    addresses: dict[str, str]
    """By security protocol."""
    certificate: Path
    """Self-signed, for `HOST`. The broker shows it, and on SSL demands it of clients."""
    key: Path

    @property
    def address(self) -> str:
        return self.addresses["PLAINTEXT"]


@dataclass(frozen=True)
class Api:
    """Connect's REST API, as Connect or bqferry serves it."""

    url: str

    def call(self, method: str, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            with urllib.request.urlopen(request, timeout=START_SECONDS) as reply:
                return json.loads(reply.read() or "null")
        except urllib.error.HTTPError as error:
            error.add_note(error.read().decode())
            raise


@dataclass(frozen=True)
class Connect(Api):
    worker_file: Path


def self_signed(certificate: Path, key: Path) -> None:
    request = ["req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", f"/CN={key.stem}"]
    openssl(*request, "-addext", f"subjectAltName=IP:{HOST}", "-out", certificate, "-keyout", key)


def openssl(*arguments: str | Path) -> None:
    command = program("openssl", "It makes the broker's certificate; install it")
    subprocess.run([command, *arguments], check=True, capture_output=True)


@contextmanager
def broker(folder: Path) -> Iterator[Broker]:
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    self_signed(certificate, key)
    (folder / "store.pem").write_text(key.read_text() + certificate.read_text())
    listener = "listener.name.sasl_ssl"
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "store.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificate,
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        f"{listener}.plain.sasl.jaas.config": (
            f'{LOGIN}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
        ),
        f"{listener}.scram-sha-512.sasl.jaas.config": f"{LOGIN}.scram.ScramLoginModule required;",
    }
    scram = ["--add-scram", f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"]
    with kafka.broker(folder, ["SSL", "SASL_SSL"], settings, scram) as addresses:
        yield Broker(addresses, certificate, key)


@contextmanager
def connect(folder: Path, broker: Broker) -> Iterator[Connect]:
    (port,) = free_ports(1)
    file = kafka.worker_file(folder, broker.address, port)
    with serving(kafka.worker(file), port, folder, dict(os.environ)):
        running, deadline = Connect(f"http://{HOST}:{port}", file), time.monotonic() + START_SECONDS
        while not _is_healthy(running):
            if time.monotonic() > deadline:
                raise RuntimeError(f"Connect did not start; see {folder / 'server.log'}")
            time.sleep(0.2)
        yield running


def _is_healthy(api: Api) -> bool:
    try:
        return bool(api.call("GET", "/health")["status"] == "healthy")
    except urllib.error.HTTPError:
        return False
