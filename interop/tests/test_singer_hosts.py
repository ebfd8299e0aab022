"""Meltano runs target-bigquery, and the tables of the loader that it replaces are continued."""

import json
import os
import subprocess
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from interop import parts, servers
from interop.tests.bed import COMMAND_SECONDS, PROJECT
from interop.tests.singer import load, of, own, records, schema, table_rows
from testbed import ROOT, bqferry

STREAM = "shop-Orders"
LINE = of("object", properties={"sku": of("string"), "sizes": of("array", items=of("integer"))})
SCHEMA = schema(
    STREAM,
    {
        "id": {"type": "integer"},
        "PlacedAt": of("string", format="date-time"),
        "total": of("number", multipleOf=0.01),
        "paid": of("boolean"),
        "shipTo": of("object", properties={"ZipCode": of("string")}),
        "lines": of("array", items=LINE),
    },
    ("id",),
)


def orders(number: int, *, with_lines: bool = True) -> str:
    order = {
        "id": number,
        "PlacedAt": "2025-01-02T03:04:05.000006+00:00",
        "total": 12.25,
        "paid": True,
        "shipTo": {"ZipCode": "007"},
        "lines": [{"sku": "é", "sizes": [1, 2]}],
    }
    if not with_lines:
        del order["lines"]
    return SCHEMA + records(STREAM, [order])


def z3(bed, messages: str, settings: dict):
    program = [parts.z3_target().python, "-m", "bench.peers.z3_target"]
    load(bed, messages, settings, program=program)


FLAT = {"flattening_enabled": True, "flattening_max_depth": 10}
SNAKE = {"column_name_transforms": {"snake_case": True}}


@pytest.mark.parametrize(
    "theirs, ours",
    [
        ({"denormalized": True, "method": "batch_job"}, {"upsert": False}),
        ({"denormalized": True, "method": "streaming_insert"} | FLAT | SNAKE, {"upsert": False}),
        ({"denormalized": True, "method": "batch_job"} | FLAT, {"upsert": True} | FLAT),
        ({"method": "batch_job"}, {}),
        ({"method": "storage_write_api"} | FLAT, {"method": "storage_write_api"} | FLAT),
    ],
    ids=["typed", "flat and snake case", "flat upsert", "fixed", "fixed and flat"],
)
def test_a_table_of_z3_is_continued(bed, theirs, ours):
    # With typed columns and flattening, this version of z3 loses each row that has an array.
    with_lines = not (theirs.get("denormalized") and theirs.get("flattening_enabled"))
    z3(bed, orders(1, with_lines=with_lines), theirs)
    before = bed.bigquery.get_table(bed.id("shop_orders")).to_api_repr()
    if "upsert" in ours:
        assert "`upsert`" in load(bed, orders(2), {}, code=2).stderr
    load(bed, orders(2, with_lines=with_lines), ours)
    after = bed.bigquery.get_table(bed.id("shop_orders")).to_api_repr()
    for setting in ["schema", "timePartitioning", "clustering", "description"]:
        assert after[setting] == before[setting]
    assert bed.tables() == ["shop_orders"]

    old, new = (own(row.get("data", row)) for row in table_rows(bed, "shop_orders"))
    for row in old, new:
        row["lines"] = json.loads(row["lines"]) if isinstance(row["lines"], str) else row["lines"]
    assert (old.pop("id"), new.pop("id")) == (1, 2)
    assert new == old
    assert "007" in str(new)


def test_the_generated_view_has_the_values_typed(bed):
    more = {
        "day": of("string", format="date"),
        "at": of("string", format="time"),
        "rate": of("number"),
        "free": of("object"),
    }
    declared = json.loads(SCHEMA)["schema"]["properties"] | more
    row = json.loads(orders(1).splitlines()[1])["record"]
    row |= {"day": "2025-01-02", "at": "03:04:05", "rate": 0.1, "free": {"a": [None]}}
    row["lines"][0]["sizes"].append(None)
    settings = {"denormalized": False, "generate_view": True, "flattening_enabled": False}
    load(bed, schema(STREAM, declared) + records(STREAM, [row]), settings)
    assert table_rows(bed, "shop_orders_view") == [
        {
            "id": 1,
            "placed_at": datetime(2025, 1, 2, 3, 4, 5, 6, UTC),
            "total": Decimal("12.25"),
            "paid": True,
            "ship_to": {"ZipCode": "007"},
            "lines": [{"sku": "é", "sizes": [1, 2]}],
            "day": date(2025, 1, 2),
            "at": time(3, 4, 5),
            "rate": 0.1,
            "free": {"a": [None]},
        }
    ]


def test_meltano_moves_a_postgresql_table_twice(bed):
    environment = bed.environment | {
        "PATH": f"{bqferry().parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(bed.folder),
        # Nothing is to be fetched from the hub.
        "MELTANO_HUB_URL": bed.environment["BIGQUERY_EMULATOR_HOST"],
    }

    def run(*command):
        subprocess.run(
            command, cwd=bed.folder, env=environment, check=True, timeout=COMMAND_SECONDS
        )

    def meltano(*arguments):
        run(parts.meltano().program("meltano"), *arguments)

    with servers.postgresql() as address:
        tap = {
            "name": "tap-postgres",
            "namespace": "tap_postgres",
            "executable": str(parts.singer().program("tap-postgres")),
            "capabilities": ["catalog", "discover", "state"],
            "settings": [{"name": "sqlalchemy_url"}, {"name": "filter_schemas", "kind": "array"}],
            "config": {"sqlalchemy_url": address, "filter_schemas": ["public"]},
            "metadata": {
                "*": {"replication-method": "INCREMENTAL", "replication-key": "UpdatedAt"}
            },
        }
        project = {
            "send_anonymous_usage_stats": False,
            "default_environment": "test",
            "environments": [{"name": "test"}],
            "plugins": {"extractors": [tap]},
        }
        (bed.folder / "meltano.yml").write_text(json.dumps(project))
        definition = ROOT / "crates/singer/target-bigquery.yml"
        meltano("add", "--plugin-type=loader", "target-bigquery", "--from-ref", definition)
        environment |= {"TARGET_BIGQUERY_PROJECT": PROJECT, "TARGET_BIGQUERY_DATASET": bed.dataset}

        def sync(sql: str) -> dict[int, dict]:
            run(parts.postgresql() / "psql", address, "--set=ON_ERROR_STOP=1", "--command", sql)
            meltano("run", "tap-postgres", "target-bigquery")
            rows = bed.rows("public_accounts")
            assert len(rows) == len({row["id"] for row in rows})
            return {row["id"]: row for row in rows}

        first = sync(
            """CREATE TABLE accounts (id int PRIMARY KEY, name text, balance numeric(12, 2),
                   tags text[], "UpdatedAt" timestamptz);
               INSERT INTO accounts SELECT n, 'é' || n, n + 0.25, ARRAY['a', n::text],
                   timestamptz '2025-01-01Z' + n * interval '1 s' FROM generate_series(1, 500) n"""
        )
        second = sync(
            """UPDATE accounts SET name = NULL, "UpdatedAt" = '2025-02-01Z' WHERE id = 7;
               INSERT INTO accounts (id, "UpdatedAt") VALUES (501, '2025-02-02Z')"""
        )

    assert own(first[7]) == {
        "id": 7,
        "name": "é7",
        "balance": Decimal("7.25"),
        "tags": ["a", "7"],
        "updated_at": datetime(2025, 1, 1, 0, 0, 7, tzinfo=UTC),
    }
    assert (len(first), len(second), second[7]["name"]) == (500, 501, None)
    # The tap reads the row at its bookmark again.
    assert [id for id, row in second.items() if row != first.get(id)] == [7, 500, 501]
