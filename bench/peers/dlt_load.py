"""dlt, loading a CSV or JSONL file into a new table: `dlt_load FILE TABLE`.

pyarrow reads the file, which lets dlt pass over its row-by-row normalizer and upload Parquet.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import dlt
import pyarrow as pa
from dlt.common.configuration.specs import GcpServiceAccountCredentials
from dlt.destinations.adapters import bigquery_adapter
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery
from google.cloud.bigquery import LoadJobConfig
from pyarrow import csv, json

from bench.reference.types import csv_nulls

# Types are inferred from the first block, and the default of 1 MiB holds too few nested rows.
BLOCK_BYTES = 16 << 20


def read(path: Path) -> Iterator[pa.RecordBatch]:
    if path.suffix == ".csv":
        yield from csv.open_csv(
            path, csv.ReadOptions(block_size=BLOCK_BYTES), None, csv_nulls(path)
        )
    else:
        yield from json.open_json(path, json.ReadOptions(block_size=BLOCK_BYTES))


def load(path: Path, table: str, state: str) -> None:
    project, dataset, name = table.split(".")
    key = GcpServiceAccountCredentials(project_id=project, private_key="-", client_email="-")
    destination = dlt.destinations.bigquery(credentials=key)
    pipeline = dlt.pipeline("bench", state, destination=destination, dataset_name=dataset)
    # dlt loads nested Arrow columns only if BigQuery takes the schema from the file.
    rows = bigquery_adapter(dlt.resource(read(path), name=name), autodetect_schema=True)
    pipeline.run(rows, loader_file_format="parquet")


def load_config(**settings: object) -> LoadJobConfig:
    """dlt does not ask for list inference, and without it BigQuery makes no arrays of lists."""
    options = bigquery.ParquetOptions()
    options.enable_list_inference = True
    return LoadJobConfig(parquet_options=options, **settings)


if __name__ == "__main__":
    anonymous = mock.Mock(return_value=AnonymousCredentials())
    with (
        tempfile.TemporaryDirectory() as state,
        mock.patch.object(GcpServiceAccountCredentials, "to_native_credentials", anonymous),
        mock.patch.object(bigquery, "LoadJobConfig", load_config),
        # dlt wants a row count from each job, and a sandbox that discards has none to give.
        mock.patch.object(bigquery.LoadJob, "output_rows", 0),
    ):
        load(Path(sys.argv[1]), sys.argv[2], state)
