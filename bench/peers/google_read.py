"""Google's client, reading a table by Storage Read streams: `google_read TABLE FILE`.

pyarrow writes Parquet; polars writes JSONL and CSV.
"""

import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import grpc
import pyarrow as pa
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery, bigquery_storage
from google.cloud.bigquery_storage_v1.services.big_query_read import transports

# Replies are gathered up to this size, because both writers pay for each call and column.
GATHER_BYTES = 32 << 20


def clients(table: str) -> tuple[bigquery.Client, bigquery_storage.BigQueryReadClient]:
    unlimited = [("grpc.max_receive_message_length", -1)]
    channel = grpc.insecure_channel(os.environ["BIGQUERY_STORAGE_EMULATOR_HOST"], unlimited)
    transport = transports.BigQueryReadGrpcTransport(channel=channel)
    storage = bigquery_storage.BigQueryReadClient(transport=transport)
    return bigquery.Client(table.split(".")[0], credentials=AnonymousCredentials()), storage


def read(table: str) -> Iterable[pa.RecordBatch]:
    client, storage = clients(table)
    batches: Iterable[pa.RecordBatch] = client.list_rows(table).to_arrow_iterable(storage)
    return batches


def gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += batch.get_total_buffer_size()
        if size >= GATHER_BYTES:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)


def write_parquet(parts: Iterator[pa.Table], path: Path) -> None:
    from pyarrow import parquet

    first = next(parts)
    with parquet.ParquetWriter(path, first.schema) as writer:
        for part in itertools.chain([first], parts):
            writer.write_table(part)


def write_text(parts: Iterator[pa.Table], path: Path) -> None:
    import polars as pl

    with path.open("wb") as out:
        for number, part in enumerate(parts):
            frame = pl.DataFrame(part)
            if path.suffix == ".jsonl":
                frame.write_ndjson(out)
            else:
                flat = frame.with_columns(pl.selectors.struct().struct.json_encode())
                flat.write_csv(out, include_header=number == 0)


if __name__ == "__main__":
    table, path = sys.argv[1], Path(sys.argv[2])
    write = write_parquet if path.suffix == ".parquet" else write_text
    write(gathered(read(table)), path)
