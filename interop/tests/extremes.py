"""A table of all 17 types: the least values, the greatest, awkward ones, and NULLs."""

from interop.tests.bed import Bed, field
from interop.tests.values import plain_rows

_NUMERIC = "9" * 29 + "." + "9" * 9
_BIGNUMERIC = "578960446186580977117854925043439539266.3499233282028201972879200395656481996"
_MEMBERS = [field("n", "INTEGER"), field("tags", "STRING", "REPEATED")]

_COLUMNS = [
    (field("id", "INTEGER"), [1, 2, 3]),
    (field("bool", "BOOLEAN"), [False, True, True]),
    (field("int64", "INTEGER"), [-(2**63), 2**63 - 1, 2**53 + 1]),
    (field("float64", "FLOAT"), [-1.7976931348623157e308, 5e-324, 0.1]),
    (field("nonfinite", "FLOAT"), ["-Infinity", "Infinity", "NaN"]),
    (field("numeric", "NUMERIC"), [f"-{_NUMERIC}", _NUMERIC, "0.000000001"]),
    (field("bignumeric", "BIGNUMERIC"), [f"-{_BIGNUMERIC}8", f"{_BIGNUMERIC}7", "0.5"]),
    (field("string", "STRING"), ["", "\U0010ffff é 雪 🙂", " a,\"b\" 'c' `d` \\n\r\n\tNULL"]),
    (field("bytes", "BYTES"), ["", "//8=", "AAEK"]),
    (field("date", "DATE"), ["0001-01-01", "9999-12-31", "1969-12-31"]),
    (field("time", "TIME"), ["00:00:00", "23:59:59.999999", "12:00:00.000001"]),
    (
        field("datetime", "DATETIME"),
        ["0001-01-01T00:00:00", "9999-12-31T23:59:59.999999", "1969-12-31T23:59:59.999999"],
    ),
    (
        field("timestamp", "TIMESTAMP"),
        ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59.999999Z", "1969-12-31T23:59:59.999999Z"],
    ),
    (
        field("geography", "GEOGRAPHY"),
        ["POINT(-180 -89)", "POINT(179.5 89)", "LINESTRING(0 0, 1 1)"],
    ),
    (field("json", "JSON"), [{}, {"n": 2**63 - 1, "a": [1.5, None, {"é": '"'}]}, "text"]),
    (
        field("interval", "INTERVAL"),
        ["-10000-0 -3660000 -87840000:0:0", "10000-0 3660000 87840000:0:0", "0-1 -2 0:0:0.000003"],
    ),
    (
        field("range", "RANGE", rangeElementType={"type": "DATE"}),
        [
            {"start": None, "end": "0001-01-02"},
            {"start": "0001-01-01", "end": "9999-12-31"},
            {"start": None, "end": None},
        ],
    ),
    (
        field("struct", "RECORD", fields=_MEMBERS),
        [{"n": None, "tags": []}, {"n": 2**63 - 1, "tags": ["a", ""]}, {"n": 0, "tags": ["]"]}],
    ),
    (field("array", "INTEGER", "REPEATED"), [[], [-(2**63), 2**63 - 1], [0]]),
]

FIELDS = [column for column, _ in _COLUMNS]
TEXT_ROWS = [{column["name"]: values[n] for column, values in _COLUMNS} for n in range(3)]
TEXT_ROWS.append({"id": 4})
ROWS = plain_rows(FIELDS, TEXT_ROWS)


def read(bed: Bed, table: str) -> list[dict]:
    """Through Google's client, which keeps an INTERVAL's hours and days apart only as text."""
    select = f"SELECT * REPLACE (CAST(`interval` AS STRING) AS `interval`) FROM `{bed.id(table)}`"
    return plain_rows(FIELDS, map(dict, bed.bigquery.query_and_wait(select)))
