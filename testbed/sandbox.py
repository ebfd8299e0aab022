"""A running sandbox, its control API, and the environment that keeps a child on this machine."""

import json
import os
import subprocess
import tempfile
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from testbed.binary import bqferry

TIMEOUT_SECONDS = 600
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "MELTANO_SEND_ANONYMOUS_USAGE_STATS": "false",
    "AIRBYTE_OFFLINE_MODE": "1",
}
# These could hand a child real credentials, or send it to another server.
DROPPED_PREFIXES = ("GOOGLE_", "GCLOUD_", "CLOUDSDK_", "GCE_", "BIGQUERY_")
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class SandboxError(Exception):
    """The sandbox did not start, or refused a call."""


@dataclass(frozen=True)
class Sandbox:
    """Calls act as the administrator: no faults or quotas, and they are not counted."""

    url: str
    pid: int
    scratch: Path
    """A folder that is deleted when the sandbox stops."""

    @property
    def address(self) -> str:
        """host:port, as gRPC wants it."""
        return self.url.removeprefix("http://")

    def environment(self, **extra: str) -> dict[str, str]:
        """The environment for any child: it finds this sandbox and nothing else of Google's."""
        kept = {k: v for k, v in os.environ.items() if not k.startswith(DROPPED_PREFIXES)}
        local = {
            "BIGQUERY_EMULATOR_HOST": self.url,
            "BIGQUERY_STORAGE_EMULATOR_HOST": self.address,
            "STORAGE_EMULATOR_HOST": self.url,
            "GCE_METADATA_HOST": self.address,
            "GCE_METADATA_IP": self.address,
            "CLOUDSDK_CONFIG": str(self.scratch / "gcloud"),
            "XDG_STATE_HOME": str(self.scratch / "state"),
            "NO_PROXY": "127.0.0.1,localhost",
            "no_proxy": "127.0.0.1,localhost",
        }
        return kept | local | NO_TELEMETRY | extra

    def call(self, method: str, path: str, body: object = None) -> Any:
        """One request to the control API or to a REST service. The body is JSON, or a `Path`."""
        headers = {"Authorization": "Bearer sandbox-admin", "Content-Type": "application/json"}
        request = urllib.request.Request(self.url + path, headers=headers, method=method)
        if isinstance(body, Path):
            request.data = _pieces(body)
            request.add_header("Content-Type", "application/octet-stream")
        elif body is not None:
            request.data = json.dumps(body).encode()
        try:
            with _DIRECT.open(request, timeout=TIMEOUT_SECONDS) as reply:
                return json.loads(reply.read() or "null")
        except urllib.error.HTTPError as error:
            raise SandboxError(f"{method} {path}: {error.code} {error.read().decode()}") from None

    def sql(self, project: str, query: str) -> list[list[Any]]:
        """Runs a script and returns its first page of rows, as REST cells."""
        body = {"query": query, "useLegacySql": False, "timeoutMs": TIMEOUT_SECONDS * 1000}
        reply = self.call("POST", f"/bigquery/v2/projects/{project}/queries", body)
        if not reply["jobComplete"]:
            raise SandboxError(f"the query is still running: {query}")
        return [[cell["v"] for cell in row["f"]] for row in reply.get("rows", [])]

    def settings(self, **changes: object) -> Any:
        """Changes the named settings and returns all of them."""
        return self.call("POST", "/sandbox/settings", changes)

    def stats(self) -> Any:
        return self.call("GET", "/sandbox/stats")

    def reset_stats(self) -> None:
        self.call("DELETE", "/sandbox/stats")

    def log(self) -> Any:
        return self.call("GET", "/sandbox/log")["entries"]

    def key_file(self, **fields: str) -> Path:
        """A new key file whose `token_uri` is this sandbox."""
        handle, name = tempfile.mkstemp(".json", "key-", self.scratch)
        with open(handle, "w") as file:
            json.dump(self.call("POST", "/sandbox/keys", fields), file)
        return Path(name)


def _pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            yield piece


@contextmanager
def sandbox(*options: str, binary: Path | None = None) -> Iterator[Sandbox]:
    """Runs `bqferry sandbox OPTIONS` on a free port, or `$BQFERRY_SANDBOX_BIN` if that is set."""
    alone = os.environ.get("BQFERRY_SANDBOX_BIN")
    program = [alone] if alone else [str(binary or bqferry()), "sandbox"]
    command = [*program, "--port", "0", *options]
    with (
        tempfile.TemporaryDirectory(prefix="bqferry-") as scratch,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            assert server.stdout
            url = server.stdout.readline().strip()
            if not url.startswith("http://"):
                raise SandboxError(f"`{' '.join(command)}` printed {url!r} instead of its URL")
            yield Sandbox(url, server.pid, Path(scratch))
        finally:
            server.kill()
