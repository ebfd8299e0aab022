"""The Singer SDK's standard streams, and its stream maps and flattening as the oracle for ours."""

import json
import random
import re
import subprocess
from datetime import date, datetime

import pytest

from interop import parts
from interop.tests.singer import exact, load, of, records, schema, table_rows
from testbed import ROOT

FAILING = {
    "invalid_schema": "no `properties`",
    "record_before_schema": "no SCHEMA",
    "record_missing_key_property": "lacks this key",
}
PASSING = """array_data camelcase camelcase_complex_schema duplicate_records encoded_string_data
    no_primary_keys optional_attributes pk_updates record_missing_fields schema_no_properties
    schema_updates special_chars_in_attributes multiple_state_messages user_location_data
    record_missing_required_property no_primary_keys_append user_location_upsert_data""".split()  # noqa: SIM905
AS_DECLARED = {"column_name_transforms": {"snake_case": False}}


def standard(name: str) -> str:
    folder = parts.singer().site_packages / "singer_sdk/testing/target_test_streams"
    return (folder / f"{name}.singer").read_text()


def filled(row: dict) -> dict:
    """A table cannot tell an absent value from NULL or from an empty array."""
    return {name: value for name, value in row.items() if value not in (None, [])}


@pytest.mark.parametrize("name", PASSING)
def test_a_standard_stream_leaves_its_records(bed, name):
    messages = [json.loads(line) for line in standard(name).split("\n") if line]
    printed = load(bed, standard(name), AS_DECLARED | {"flattening_enabled": False}).stdout
    states = [m["value"] for m in messages if m["type"] == "STATE" and m["value"]]
    assert list(map(json.loads, printed.splitlines())) == states[-1:]

    keys = {m["stream"]: m.get("key_properties") for m in messages if m["type"] == "SCHEMA"}
    for stream, key in keys.items():
        sent = [m["record"] for m in messages if m["type"] == "RECORD" and m["stream"] == stream]
        last = {tuple(row[k] for k in key) if key else n: row for n, row in enumerate(sent)}
        found = table_rows(bed, re.sub(r"\W", "_", stream.lower()))
        expected = [filled(row) for row in sent if any(row is kept for kept in last.values())]
        assert list(map(filled, found)) == expected


@pytest.mark.parametrize("name", FAILING)
def test_a_faulty_standard_stream_is_refused(bed, name):
    assert FAILING[name] in load(bed, standard(name), {}, code=2).stderr


def agree(bed, messages: str, settings: dict) -> int:
    """Compares each table with what the SDK makes of the messages. Returns the number of rows."""
    mapper = [parts.singer().python, "-m", "interop.singer_mapper", json.dumps(settings)]
    environment = bed.environment | {"TZ": "UTC"}
    printed = subprocess.check_output(mapper, input=messages.encode(), cwd=ROOT, env=environment)
    mapped = [exact(line) for line in printed.splitlines()]
    load(bed, messages, settings | AS_DECLARED | {"upsert": False})
    for table in {line["to"] for line in mapped}:
        expected = [line for line in mapped if line["to"] == table]
        for ours, theirs in zip(table_rows(bed, table), expected, strict=True):
            assert list(ours) == theirs["columns"]
            for name, value in ours.items():
                assert same(value, theirs["row"].get(name)), (table, name, value, theirs["row"])
    return len(mapped)


def same(ours, theirs) -> bool:
    if isinstance(ours, list) and not isinstance(theirs, list):
        # Flattening leaves the SDK's arrays as text, and ours as arrays.
        return ours == json.loads(theirs or "[]")
    if isinstance(ours, date):
        return ours == type(ours).fromisoformat(theirs)
    if isinstance(ours, str) and isinstance(theirs, str) and theirs.startswith("{"):
        return exact(ours) == exact(theirs)
    return ours == (float(theirs) if isinstance(ours, float) else theirs)


def nested_schema(dice: random.Random, depth: int) -> dict:
    words = ["id", "billing_address", "Name", "postalCode", "x", "line_item_total"]
    leaves = [of("integer"), of("string"), of("boolean"), of("array", items={"type": "integer"})]

    def child() -> dict:
        if depth and dice.random() < 0.5:
            return of("object", properties=nested_schema(dice, depth - 1))
        return dice.choice([*leaves, of("object")])

    return {word: child() for word in dice.sample(words, dice.randint(1, 4))}


def nested_value(dice: random.Random, declared: dict):
    if "properties" in declared:
        present = [item for item in declared["properties"].items() if dice.random() < 0.9]
        return {k: None if dice.random() < 0.1 else nested_value(dice, s) for k, s in present}
    number = dice.randint(-9, 9)
    values = {"integer": number, "string": f"é{number}", "boolean": number > 0}
    return (values | {"array": [number, 1], "object": {"k": [number]}})[declared["type"][0]]


@pytest.mark.parametrize(
    "depth, longest, separator", [(1, 255, "__"), (2, 30, "_"), (10, 34, "__")]
)
def test_flattening_agrees_with_the_sdk(bed, depth, longest, separator):
    dice, messages = random.Random(depth), ""
    for stream in map("s{}".format, range(8)):
        properties = nested_schema(dice, 3)
        rows = [nested_value(dice, {"properties": properties}) for _ in range(5)]
        messages += schema(stream, properties) + records(stream, rows)
    settings = {
        "flattening_enabled": True,
        "flattening_max_depth": depth,
        "flattening_max_key_length": longest,
        "flattening_separator": separator,
    }
    assert agree(bed, messages, settings) == 40


MOMENT = "datetime.datetime.fromisoformat(at)"
GRAMMAR = {
    "I": "n ; id ; home.zip ; 7 ; -3 ; (<I> + <I>) ; <I> * <I> ; <I> - <I> ; <I> // 4 ; <I> % -5"
    " ; (<I> & 12 | 1) ; int(<D>) ; int(<F>) ; <S>.find('a') ; <S>.count('e') ; <T>.month"
    " ; int(md5(<S>), 16) % 97 ; (<I> if <B> else <I>) ; (<T> - <T>).days ; record.get('no', <I>)",
    "D": "price ; (<D> + <D>) ; (<D> * <I>) ; (<D> / 7) ; (<I> - <D>) ; (<D> % 3) ; (-<D>)",
    "F": "0.1 ; float(<D>) ; (<I> / 8) ; (<F> * <F>) ; (<F> + <I>) ; (<F> % 1.5) ; (<F> // 0.3)",
    "S": "name ; home['city'] ; config.salt ; 'a b' ; __stream_name__ ; (note or 'none')"
    " ; (<S> + <S>) ; <S>.upper() ; <S>.title() ; <S>.strip() ; <S>[1:<I>] ; <S>[::-2]"
    " ; <S>.replace('a', <S>) ; '-'.join(<L>) ; str(<I>).zfill(4) ; str(<D>) ; str(<F>) ; str(<L>)"
    " ; sha256(<S>)[:9] ; f'{n:+05d} {price:.1f} {name!r:^20}' ; ('%s=%.2f' % (<S>, <F>))"
    " ; json.dumps([<L>, <B>, <F>]) ; <T>.isoformat() ; <T>.strftime('%d %b %y %H:%M:%S.%f%z')",
    "L": "tags ; <S>.split() ; <S>.rsplit('a', 1) ; (<L> + [<S>]) ; <L>[-2:] ; list(home.keys())"
    " ; [t.lower() for t in <L> if t]",
    "B": "True ; (note is None) ; (<I> < <I> <= <D>) ; (<S> in <L>) ; (not <B>) ; (<B> and <B>)"
    " ; (<B> or <B>) ; <S>.startswith('A') ; (<S> >= <S>) ; (<T> < <T>) ; (<F> == <I>)",
    "T": f"{MOMENT} ; (<T> + datetime.timedelta(days=<I> % 400, hours=1.5))"
    " ; <T>.astimezone(datetime.timezone.utc) ; <T>.replace(day=1, microsecond=0)",
}


def expression(dice: random.Random, kind: str, depth: int) -> str:
    forms = GRAMMAR[kind].split(" ; ")
    form = dice.choice([form for form in forms if bool(re.search("<.>", form)) == (depth > 0)])
    return re.sub("<(.)>", lambda inner: expression(dice, inner[1], dice.randrange(depth)), form)


def test_stream_maps_agree_with_the_sdk(bed):
    dice = random.Random(1)
    home = of("object", properties={"city": of("string"), "zip": of("integer")})
    properties = dict.fromkeys(["name", "note", "at"], of("string")) | {
        "id": of("integer"),
        "n": of("integer"),
        "price": of("number", multipleOf=0.01),
        "tags": of("array", items=of("string")),
        "home": home,
    }
    names = ["Ada Lovelace", " grace  hopper ", "Émile d'Arc", "", "aaa"]
    rows = [
        {
            "id": number,
            "n": dice.randint(-50, 50),
            "price": dice.randint(1, 99999) / 100,
            "name": dice.choice(names),
            "note": dice.choice([None, *names]),
            "at": datetime.fromtimestamp(dice.randrange(10**12) / 1000).isoformat() + "-03:30",
            "tags": dice.sample(names, dice.randint(0, 3)),
            "home": {"city": dice.choice(names), "zip": dice.randint(0, 999)},
        }
        for number in range(12)
    ]
    computed = {
        f"c{n}": f"str({expression(dice, dice.choice('IDFSSSLBT'), 3)})" for n in range(400)
    }
    typed = {
        "whole": "int(price)",
        "part": "float(n) / 3",
        "truth": "bool(note)",
        "day": f"{MOMENT}.date()",
        "moment": MOMENT,
        "price": "self * 2",
        "place": "home",
        "name": None,
    }
    maps = {
        "peo*": {"__alias__": "__stream_name__ + '_all'", "__filter__": "id % 4 != 1", **typed},
        "formulas": {"__source__": "people", "id": "id", "__else__": None, **computed},
        "__else__": None,
    }
    settings = {"stream_maps": maps, "stream_map_config": {"salt": "NaCl"}}
    settings |= {"flattening_enabled": True, "flattening_max_depth": 2}
    messages = "".join(
        schema(s, properties, ("id",)) + records(s, rows) for s in ["people", "pets"]
    )
    assert agree(bed, messages, settings) == 9 + 12
    assert table_rows(bed, "pets") == []
