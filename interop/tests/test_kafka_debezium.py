"""A PostgreSQL table that Debezium captures ends equal to its copy."""

import json
from urllib.parse import urlsplit

import psycopg
from psycopg.rows import dict_row

from interop import servers
from interop.tests.kafka import Sink, connector, wait_for

TABLE = """
    CREATE TABLE parcels (
        id bigint PRIMARY KEY, label text, price numeric(30, 10), weight float8, fragile boolean,
        due date, slot time, sent timestamptz, packed timestamp, seal bytea, tracking uuid,
        extra jsonb, sizes int[] NOT NULL DEFAULT '{}'
    )
"""
FILL = """
    INSERT INTO parcels
    SELECT n, 'é ' || n, n * -1234567890.0123456789, n / 7.0, n %% 2 = 0,
        date '1969-12-01' + n, time '08:15:30.000042' + n * interval '1 s',
        timestamptz '2025-03-09 08:15:30.007+02' + n * interval '1 microsecond',
        timestamp '1969-12-31 23:59:59.9999' + n * interval '1 microsecond',
        int4send(n), md5(n::text)::uuid, jsonb_build_object('n', n), ARRAY[n, -n]
    FROM generate_series(%s::int, %s::int) AS n
"""
CHANGES = [
    "UPDATE parcels SET label = 'packed', price = NULL WHERE id % 3 = 0",
    "DELETE FROM parcels WHERE id % 5 = 0",
    "INSERT INTO parcels (id, label) VALUES (5, 'back again')",
    "UPDATE parcels SET id = id + 9007199254740992 WHERE id IN (1, 2)",
    "ALTER TABLE parcels ADD COLUMN hue text",
    "UPDATE parcels SET label = 'delivered', hue = 'teal' WHERE id % 6 = 0",
    "DELETE FROM parcels WHERE id = 6",
]


def capture(connect, address: str) -> None:
    server = urlsplit(address)
    config = {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": server.hostname,
        "database.port": str(server.port),
        "database.user": server.username,
        "database.dbname": "postgres",
        "plugin.name": "pgoutput",
        "topic.prefix": "shop",
    }
    connect.call("PUT", "/connectors/debezium/config", config)


def copy_of(bed) -> list[dict]:
    """The copy's rows, in the forms that psycopg gives."""
    rows = bed.rows("parcels") if "parcels" in bed.tables() else []
    for row in rows:
        assert row.pop("key") == {"id": row["id"]}
        row["packed"] = row["packed"] and row["packed"].replace(tzinfo=None)
        row["extra"] = row["extra"] and json.loads(row["extra"])
    return rows


def test_a_captured_table_ends_equal_to_its_copy(bed, broker, connect):
    settings = {
        "topics.regex": r"shop\.public\..*",
        "consumer.override.metadata.max.age.ms": "500",
        "transforms": "unwrap,route",
        "transforms.unwrap.type": "io.debezium.transforms.ExtractNewRecordState",
        "transforms.unwrap.delete.tombstone.handling.mode": "tombstone",
        "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.route.regex": r"shop\.public\.(.*)",
        "transforms.route.replacement": "$1",
        "kafkaKeyFieldName": "key",
        "upsertEnabled": "true",
        "deleteEnabled": "true",
        "mergeIntervalMs": "1000",
        "allowNewBigQueryFields": "true",
    }
    config = connector(bed, "parcels", settings)
    with (
        servers.postgresql() as address,
        psycopg.connect(address, autocommit=True, row_factory=dict_row) as database,
    ):

        def original() -> list[dict]:
            rows = database.execute("SELECT * FROM parcels ORDER BY id").fetchall()
            return [row | {"tracking": row["tracking"] and str(row["tracking"])} for row in rows]

        def follow() -> None:
            with Sink(bed, connect.worker_file, config) as sink:
                sink.until(lambda: len(copy_of(bed)) == len(original()))
                wait_for(lambda: copy_of(bed) == original(), lambda: (copy_of(bed), original()))
                sink.drain()

        database.execute(TABLE)
        database.execute(FILL, (1, 200))
        capture(connect, address)
        try:
            follow()
            database.execute(FILL, (201, 300))
            for change in CHANGES:
                database.execute(change)
            follow()
        finally:
            connect.call("DELETE", "/connectors/debezium")
        assert len(original()) == 240
