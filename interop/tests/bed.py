"""A fresh dataset on some server, a working folder, the binary and Google's clients."""

import functools
import json
import secrets
import shlex
import subprocess
from pathlib import Path

import grpc
import pyarrow as pa
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery, bigquery_storage_v1, storage
from google.cloud.bigquery_storage_v1.services.big_query_read import transports as read
from google.cloud.bigquery_storage_v1.services.big_query_write import transports as write

from testbed import bqferry

PROJECT = "interop"
COMMAND_SECONDS = 900


class Bed:
    def __init__(self, environment: dict[str, str], folder: Path):
        self.environment = environment | {
            "GOOGLE_CLOUD_PROJECT": PROJECT,
            "XDG_STATE_HOME": str(folder / ".state"),
            # No fault is injected here, so a retry is a disagreement that should show soon.
            "BQFERRY_RETRY_TIME": "5",
            "BQFERRY_REQUEST_TIMEOUT": str(COMMAND_SECONDS),
        }
        self.folder = folder
        self.dataset = f"d_{secrets.token_hex(4)}"
        self.bigquery = self._client(bigquery.Client, "BIGQUERY_EMULATOR_HOST")
        self.bigquery.create_dataset(self.dataset)

    def _client(self, kind, variable):
        options = {"api_endpoint": self.environment[variable]}
        return kind(PROJECT, credentials=AnonymousCredentials(), client_options=options)

    def _channel(self):
        address = self.environment["BIGQUERY_STORAGE_EMULATOR_HOST"]
        return grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)])

    @functools.cached_property
    def gcs(self) -> storage.Client:
        return self._client(storage.Client, "STORAGE_EMULATOR_HOST")

    @functools.cached_property
    def reader(self) -> bigquery_storage_v1.BigQueryReadClient:
        transport = read.BigQueryReadGrpcTransport(channel=self._channel())
        return bigquery_storage_v1.BigQueryReadClient(transport=transport)

    @functools.cached_property
    def writer(self) -> bigquery_storage_v1.BigQueryWriteClient:
        transport = write.BigQueryWriteGrpcTransport(channel=self._channel())
        return bigquery_storage_v1.BigQueryWriteClient(transport=transport)

    @functools.cached_property
    def bucket(self) -> storage.Bucket:
        return self.gcs.create_bucket(self.dataset.replace("_", "-"))

    def id(self, table: str) -> str:
        return f"{PROJECT}.{self.dataset}.{table}"

    def attempt(self, line: str, *more: object) -> subprocess.CompletedProcess[str]:
        """Runs `bqferry LINE MORE...`. In the line, `@t` is the table t of this dataset."""
        place = f"bq://{PROJECT}/{self.dataset}/"
        words = [place + word[1:] if word.startswith("@") else word for word in shlex.split(line)]
        return subprocess.run(
            [bqferry(), *words, *map(str, more)],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=COMMAND_SECONDS,
        )

    def run(self, line: str, *more: object) -> str:
        """The standard output of a command that must succeed."""
        done = self.attempt(line, *more)
        assert done.returncode == 0, f"bqferry {line}\n{done.stderr}"
        return done.stdout

    def printed(self, line: str, *more: object) -> list[dict]:
        """The rows that a command prints as JSONL, by `id`."""
        rows = map(json.loads, self.run(line, *more).split("\n")[:-1])
        return sorted(rows, key=lambda row: row["id"])

    def write(self, name: str, rows: list[dict]) -> None:
        (self.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))

    def sql(self, query: str) -> list[tuple]:
        """`@t` is the table t of this dataset."""
        query = query.replace("@", f"{PROJECT}.{self.dataset}.")
        return [tuple(row) for row in self.bigquery.query_and_wait(query)]

    def create(self, table: str, fields: list[dict], **settings: object) -> bigquery.Table:
        reference = bigquery.TableReference.from_string(self.id(table)).to_api_repr()
        resource = {"tableReference": reference, "schema": {"fields": fields}, **settings}
        return self.bigquery.create_table(bigquery.Table.from_api_repr(resource))

    def fields(self, table: str) -> list[dict]:
        return [field.to_api_repr() for field in self.bigquery.get_table(self.id(table)).schema]

    def tables(self) -> list[str]:
        return sorted(table.table_id for table in self.bigquery.list_tables(self.dataset))

    def rows(self, table: str) -> list[dict]:
        """As Google's client reads them over REST, by `id`."""
        return sorted(map(dict, self.bigquery.list_rows(self.id(table))), key=lambda row: row["id"])

    def arrow(self, table: str) -> pa.Table:
        """As Google's client reads it by Storage Read."""
        return self.bigquery.list_rows(self.id(table)).to_arrow(bqstorage_client=self.reader)


def field(name: str, kind: str, mode: str = "NULLABLE", **more: object) -> dict:
    return {"name": name, "type": kind, "mode": mode, **more}
