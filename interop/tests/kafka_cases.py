"""Records and settings on which bqferry must agree with Kafka Connect's converters and transforms.

Some records are bad on purpose: both programs must then leave out the same ones.
"""

from dataclasses import dataclass

from interop.tests.kafka import SCHEMALESS
from testbed.kafka import JSON_CONVERTER

LOGICAL = "org.apache.kafka.connect.data."
TRANSFORMS = "org.apache.kafka.connect.transforms."
MILLIS = 1741508130007


@dataclass(frozen=True)
class Case:
    records: list[dict]
    settings: dict[str, str]


def of(kind: str, **more: object) -> dict:
    return {"type": kind, "optional": True, **more}


def struct(**fields: dict) -> dict:
    return of("struct", fields=[schema | {"field": name} for name, schema in fields.items()])


def typed(schema: dict, *payloads: object) -> list[dict]:
    return [{"value": {"schema": schema, "payload": payload}} for payload in payloads]


def raw(*values: object) -> list[dict]:
    return [{"value": value} for value in values]


def chain(*steps: tuple[str, dict[str, str]]) -> dict[str, str]:
    settings = {"transforms": ",".join(f"t{number}" for number in range(len(steps)))}
    for number, (kind, options) in enumerate(steps):
        options = options | {"type": kind if "." in kind else TRANSFORMS + kind}
        settings |= {f"transforms.t{number}.{name}": value for name, value in options.items()}
    return settings


def smt(kind: str, **options: str) -> dict[str, str]:
    return chain((kind, {name.replace("_", "."): value for name, value in options.items()}))


def only_if(kind: str, *, negate: bool = False, **options: str) -> dict[str, str]:
    options |= {"type": f"{TRANSFORMS}predicates.{kind}"}
    settings = {f"predicates.p.{name}": value for name, value in options.items()}
    condition = {"transforms.t0.predicate": "p", "transforms.t0.negate": str(negate).lower()}
    return settings | condition | {"predicates": "p"}


ID = {"type": "int32"}
DECIMAL = of("bytes", name=f"{LOGICAL}Decimal", version=1, parameters={"scale": "2"})
DATE, TIME = (of("int32", name=LOGICAL + name, version=1) for name in ("Date", "Time"))
TIMESTAMP = of("int64", name=f"{LOGICAL}Timestamp", version=1)

ORDER = struct(
    id=ID,
    name=of("string"),
    amount=of("double"),
    paid=of("boolean"),
    digits=of("string"),
    millis=of("int64"),
    day=of("string"),
    ship=struct(city=of("string"), geo=struct(lat=of("double"))),
)
PAYLOADS = [
    {
        "id": 1,
        "name": 'é "x"',
        "amount": 12.75,
        "paid": True,
        "digits": "0042",
        "millis": MILLIS,
        "day": "09/03/2025 08:15",
        "ship": {"city": "Oslo", "geo": {"lat": 59.9}},
    },
    {
        "id": -300,
        "name": "",
        "amount": -1.5e10,
        "paid": False,
        "digits": "-7",
        "millis": 86_400_001,
        "day": "31/12/1969 23:59",
        "ship": {"city": None, "geo": {"lat": 0.5}},
    },
    dict.fromkeys(["name", "amount", "paid", "digits", "millis", "day", "ship"]) | {"id": 3},
]
EXTRAS = [
    {"timestamp": MILLIS, "headers": [("audit", b"1")]},
    {"timestamp": MILLIS + 86_400_000, "headers": [("other", None)]},
    {"timestamp": MILLIS},
]


def orders(wrap) -> list[dict]:
    records = [
        {"key": wrap(struct(id=ID, shard=of("string")), {"id": row["id"], "shard": "s"})}
        | {"value": wrap(ORDER, row), **extra}
        for row, extra in zip(PAYLOADS, EXTRAS, strict=True)
    ]
    return [*records, records[0] | {"value": None}]


WITH_SCHEMAS = orders(lambda schema, payload: {"schema": schema, "payload": payload})
WITHOUT_SCHEMAS = orders(lambda _, payload: payload)
KEYED = {"kafkaKeyFieldName": "key"}
PLAIN = {"key.converter": JSON_CONVERTER, "key.converter.schemas.enable": "false"}

ROW = struct(id=ID, name=of("string"))
SOURCE = struct(table=of("string"), lsn=of("int64"), ts_ms=of("int64"))
ENVELOPE = struct(before=ROW, after=ROW, source=SOURCE, op=of("string"), ts_ms=of("int64"))
CHANGES = [
    *typed(
        ENVELOPE | {"name": "db.public.t.Envelope"},
        *(
            {"before": before, "after": after, "op": op, "ts_ms": MILLIS}
            | {"source": {"table": "t", "lsn": 7, "ts_ms": MILLIS - 5}}
            for op, before, after in [
                ("r", None, {"id": 1, "name": "a"}),
                ("u", {"id": 1, "name": "a"}, {"id": 1, "name": None}),
                ("d", {"id": 1, "name": "b"}, None),
            ]
        ),
    ),
    {"value": None},
]
UNWRAP = "io.debezium.transforms.ExtractNewRecordState"

CONVERTERS = {
    "primitives": Case(
        typed(
            struct(
                **{kind: of(kind) for kind in ["int8", "int16", "int32", "int64", "boolean"]},
                single=of("float"),
                wide=of("double"),
                text=of("string"),
                blob=of("bytes"),
            ),
            {"int8": -128, "int16": 32767, "int32": -(2**31), "int64": 2**63 - 1, "boolean": True}
            | {"single": 0.25, "wide": 1e-300, "text": "\0\n😀", "blob": "AP8="},
            {"int64": 9007199254740993, "wide": 3, "text": "", "blob": "", "stranger": 1},
            {},
        ),
        {},
    ),
    "logical_types": Case(
        typed(
            struct(amount=DECIMAL, day=DATE, clock=TIME, moment=TIMESTAMP),
            {"amount": "BNI=", "day": 20156, "clock": 86_399_999, "moment": MILLIS},
            {"amount": "/w==", "day": -1, "clock": 0, "moment": -1},
            {"amount": 12.34},
        ),
        {},
    ),
    "containers": Case(
        typed(
            struct(
                tags=of("array", items={"type": "string"}),
                lines=of("array", items=struct(n=ID) | {"optional": False}),
                by_name=of("map", keys={"type": "string"}, values=of("int32")),
                by_number=of("map", keys=ID, values=struct(x=of("string"))),
            ),
            {"tags": ["a", ""], "lines": [{"n": 1}, {"n": 2}], "by_name": {"k": 1, "none": None}}
            | {"by_number": [[7, {"x": "y"}]]},
            {"tags": [], "by_name": {}},
        ),
        {},
    ),
    "defaults": Case(
        typed(
            struct(id=ID, n=ID | {"default": 5}, s=of("string", default="x")),
            {"id": 1, "n": 2, "s": "y"},
            {"id": 2, "n": 2, "s": None},
        ),
        {"value.converter": JSON_CONVERTER, "value.converter.replace.null.with.default": "false"},
    ),
    "asked_defaults": Case(
        typed(
            struct(id=ID, n=ID | {"default": 5}, s=of("string", default="x")),
            {"id": 1},
            {"id": 2, "n": None, "s": None},
        ),
        {"value.converter": JSON_CONVERTER, "value.converter.replace.null.with.default": "true"},
    ),
    "bad_envelopes": Case(
        [
            *raw(b"{", {"id": 1}, {"schema": ROW, "payload": {"id": 1}, "more": 1}),
            *typed(ROW, {"id": None}, {"name": "no id"}, {"id": 5}),
            *typed(struct(id=of("int128")), {"id": 1}),
        ],
        {},
    ),
    "schemaless": Case([*raw(b"nope"), *WITHOUT_SCHEMAS], SCHEMALESS),
    "keys": Case(WITH_SCHEMAS, KEYED),
    "string": Case(
        raw("é text", ""),
        {"value.converter": SCHEMALESS["key.converter"]} | smt("HoistField$Value", field="line"),
    ),
    "bytes": Case(
        raw(b"\0\xff"),
        {"value.converter": "org.apache.kafka.connect.converters.ByteArrayConverter"}
        | smt("HoistField$Value", field="data"),
    ),
    "unwrap": Case(CHANGES, smt(UNWRAP)),
    "unwrap_rewrite": Case(
        CHANGES,
        smt(UNWRAP, delete_tombstone_handling_mode="rewrite", add_fields="op,table,source.ts_ms"),
    ),
    "format_timestamp": Case(
        typed(struct(at=TIMESTAMP), {"at": MILLIS}, {"at": -1}, {"at": None}),
        smt(
            "TimestampConverter$Value",
            field="at",
            target_type="string",
            format="yyyy-MM-dd'T'HH:mm:ss.SSSXXX EEE MMM",
        ),
    ),
}

STAMP = smt("InsertField$Value", static_field="origin", static_value="east")
# Each runs on records with schemas and on the same records without.
ON_ORDERS = {
    "regex_router": smt("RegexRouter", regex="(?<head>.*)_(.*)", replacement="$2_to_${head}"),
    "partial_regex": smt("RegexRouter", regex="partial", replacement="never"),
    "timestamp_router": smt(
        "TimestampRouter", topic_format="t_${timestamp}_${topic}", timestamp_format="yyyyMMdd"
    ),
    "extract": smt("ExtractField$Value", field="ship"),
    "hoist": smt("HoistField$Value", field="body") | only_if("RecordIsTombstone", negate=True),
    "value_to_key": smt("ValueToKey", fields="paid,id") | KEYED,
    "key_chain": chain(("ExtractField$Key", {"field": "id"}), ("HoistField$Key", {"field": "k"}))
    | KEYED,
    "include": smt("ReplaceField$Value", include="id,name,ship", renames="name:title"),
    "exclude": smt("ReplaceField$Value", exclude="ship,day", renames="id:n,paid:settled"),
    "insert": smt(
        "InsertField$Value",
        topic_field="from_topic",
        partition_field="part",
        offset_field="place!",
        timestamp_field="produced",
    ),
    "flatten": smt("Flatten$Value"),
    "flatten_with": smt("Flatten$Value", delimiter="__"),
    "cast_numbers": smt("Cast$Value", spec="id:int16,amount:int64,paid:int64,digits:float64"),
    "cast_text": smt("Cast$Value", spec="id:string,amount:string,paid:string,millis:boolean"),
    "mask": smt("MaskField$Value", fields="id,name,amount,paid"),
    "mask_with": smt("MaskField$Value", fields="name,millis", replacement="99"),
    "filter_header": smt("Filter") | only_if("HasHeaderKey", name="audit"),
    "filter_negated": smt("Filter") | only_if("HasHeaderKey", negate=True, name="other"),
    "if_topic": STAMP | only_if("TopicNameMatches", pattern="if_topic.*"),
    "if_other_topic": STAMP | only_if("TopicNameMatches", pattern="topic"),
    "parse_to_unix": smt(
        "TimestampConverter$Value",
        field="day",
        target_type="unix",
        format="dd/MM/yyyy HH:mm",
        unix_precision="seconds",
    ),
    "in_order": chain(
        ("Flatten$Value", {"delimiter": "_"}),
        ("ReplaceField$Value", {"include": "id,ship_geo_lat", "renames": "ship_geo_lat:lat"}),
        ("Cast$Value", {"spec": "lat:string"}),
    ),
}
TO_TEMPORAL = {
    f"to_{target.lower()}": smt("TimestampConverter$Value", field="millis", target_type=target)
    for target in ["Timestamp", "Date", "Time"]
}

CASES = (
    CONVERTERS
    | {name: Case(WITH_SCHEMAS, settings) for name, settings in (ON_ORDERS | TO_TEMPORAL).items()}
    | {
        f"{name}_schemaless": Case(WITHOUT_SCHEMAS, SCHEMALESS | PLAIN | settings)
        for name, settings in ON_ORDERS.items()
    }
)
