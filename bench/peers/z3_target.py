"""z3-target-bigquery, with clients that reach the sandbox: `z3_target --config FILE`."""

import os
from unittest import mock

import grpc
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery_storage_v1
from google.cloud.bigquery_storage_v1.services.big_query_write import transports
from target_bigquery import core, storage_write
from target_bigquery.target import TargetBigQuery


def write_client(_: object) -> bigquery_storage_v1.BigQueryWriteClient:
    channel = grpc.insecure_channel(os.environ["BIGQUERY_STORAGE_EMULATOR_HOST"])
    transport = transports.BigQueryWriteGrpcTransport(channel=channel)
    return bigquery_storage_v1.BigQueryWriteClient(transport=transport)


if __name__ == "__main__":
    with (
        mock.patch("google.auth.default", return_value=(AnonymousCredentials(), None)),
        mock.patch.object(storage_write, "storage_client_factory", write_client),
        # It waits five seconds for each new table, which the sandbox shows at once.
        mock.patch.object(core, "time", mock.Mock(wraps=core.time, sleep=lambda _: None)),
    ):
        TargetBigQuery.cli()
