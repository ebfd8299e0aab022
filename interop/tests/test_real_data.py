"""Published data goes file -> table -> each format, and outside readers find every value equal."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.csv
import pytest

from interop.tests import readers
from interop.tests.bed import Bed
from interop.tests.values import parse_json, plain_rows
from testbed import data

LINEITEM_ROWS = 1_000_000
MONEY = pa.decimal128(38, 9)


@dataclass
class Loaded:
    bed: Bed
    expected: pa.Table
    key: list[tuple[str, str]]

    def check(self, found: pa.Table):
        assert found.column_names == self.expected.column_names
        assert found.schema.types == self.expected.schema.types
        found = found.sort_by(self.key)
        assert [c for c in found.column_names if not found[c].equals(self.expected[c])] == []


def flights():
    """NA is a missing number, but as a tail number it is text."""
    types = {"time_hour": pa.timestamp("us", "UTC")}
    return data.flights(), 336_776, types, ["time_hour", "carrier", "flight"]


def lineitem():
    types = dict.fromkeys(["l_extendedprice", "l_discount", "l_tax"], MONEY)
    return data.lineitem(LINEITEM_ROWS), LINEITEM_ROWS, types, ["l_orderkey", "l_linenumber"]


@pytest.fixture(scope="module", params=[flights, lineitem])
def flat(request, sandbox, tmp_path_factory):
    path, count, types, key = request.param()
    options = pyarrow.csv.ConvertOptions(column_types=types, null_values=["NA"])
    order = [(name, "ascending") for name in key]
    expected = pyarrow.csv.read_csv(path, convert_options=options).sort_by(order)
    assert expected.num_rows == count
    bed = Bed(sandbox.environment(), tmp_path_factory.mktemp("flat"))
    bed.run(f"copy '{path}' @t")
    return Loaded(bed, expected, order)


def test_googles_client_reads_the_table(flat):
    flat.check(flat.bed.arrow("t"))


@pytest.mark.parametrize("extension", readers.FORMATS)
def test_the_table_comes_out_equal(flat, extension):
    path = flat.bed.folder / f"t.{extension}"
    flat.bed.run("copy @t", path)
    flat.check(readers.columns(path, flat.expected.schema))
    path.unlink()


@pytest.fixture(scope="module")
def payloads(sandbox, tmp_path_factory):
    bed = Bed(sandbox.environment(), tmp_path_factory.mktemp("payloads"))
    bed.run(f"copy '{data.github()}' @t")
    fields = bed.fields("t")
    expected = plain_rows(fields, map(parse_json, data.github().read_bytes().splitlines()))
    assert len(expected) == 329
    assert [field["type"] for field in fields] == ["INTEGER", "STRING", "RECORD"]
    return bed, fields, expected


def differing(found: list[dict], expected: list[dict]) -> list[int]:
    """Ids only: pytest would take minutes to print the difference of the rows."""
    return [ours["id"] for ours, theirs in zip(found, expected, strict=True) if ours != theirs]


def test_googles_client_reads_the_payloads(payloads):
    bed, fields, expected = payloads
    found = plain_rows(fields, bed.arrow("t").to_pylist(), json_as_text=True)
    assert differing(found, expected) == []


@pytest.mark.parametrize("extension", readers.FORMATS)
def test_the_payloads_come_out_equal(payloads, extension):
    bed, fields, expected = payloads
    path = bed.folder / f"t.{extension}"
    bed.run("copy @t", path)
    assert differing(readers.rows(path, fields), expected) == []
