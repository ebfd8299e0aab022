"""Checks a logged statement with ZetaSQL, the analyzer behind GoogleSQL."""

import functools
import re
from typing import Any
from unittest import mock

import wasmtime
from wasmtime import _bindings as bindings
from zetasql.core import wasm_client
from zetasql.core.exceptions import ServerError
from zetasql.wasi import get_wasm_path
from zetasql.wasi._pb2.zetasql.local_service import local_service_pb2 as service
from zetasql.wasi._pb2.zetasql.proto import function_pb2

from interop.traffic import Entry

# Only what BigQuery documents. With every feature on, JSON and arrays could be compared.
FEATURES = """
    ADDITIONAL_STRING_FUNCTIONS ALIASES_FOR_STRING_AND_DATE_FUNCTIONS ALLOW_DASHES_IN_TABLE_NAME
    ANALYTIC_FUNCTIONS BARE_ARRAY_ACCESS BIGNUMERIC_TYPE CIVIL_TIME CREATE_TABLE_CLUSTER_BY
    CREATE_TABLE_NOT_NULL CREATE_TABLE_PARTITION_BY DATE_ARITHMETICS DATE_TIME_CONSTRUCTORS
    DML_UPDATE_WITH_JOIN EXTENDED_DATE_TIME_SIGNATURES JSON_ARRAY_FUNCTIONS
    JSON_VALUE_EXTRACTION_FUNCTIONS
    FOR_SYSTEM_TIME_AS_OF GEOGRAPHY INTERVAL_TYPE IS_DISTINCT JSON_TYPE NAMED_ARGUMENTS
    NULLS_FIRST_LAST_IN_ORDER_BY NUMERIC_TYPE OMIT_INSERT_COLUMN_LIST ORDER_BY_IN_AGGREGATE
    PARAMETERIZED_TYPES QUALIFY RANGE_TYPE SAFE_FUNCTION_CALL SELECT_STAR_EXCEPT_REPLACE
    TABLE_VALUED_FUNCTIONS UNENFORCED_PRIMARY_KEYS WITH_ON_SUBQUERY
"""
LANGUAGE = {
    "product_mode": "PRODUCT_EXTERNAL",
    "enabled_language_features": [f"FEATURE_{name}" for name in FEATURES.split()],
    "reserved_keywords": ["QUALIFY"],
}
WINCH = 2
_KINDS = {"BOOLEAN": "BOOL", "FLOAT": "DOUBLE", "FLOAT64": "DOUBLE", "INTEGER": "INT64"}
_CHANGE_COLUMNS = {"_CHANGE_TYPE": "STRING", "_CHANGE_TIMESTAMP": "TIMESTAMP"}
_PSEUDO_COLUMNS = {"_PARTITIONTIME": "TIMESTAMP", "_PARTITIONDATE": "DATE"}
_STATEMENT = re.compile(r"""(?:(?:'(?:\\.|[^'\\])*'|`(?:\\.|[^`\\])*`)|[^;])+""")

Json = dict[str, Any]


def objections(statement: Entry) -> list[str]:
    """Why the statement does not parse or type-check against the tables that it met."""
    sql = statement["sql"]
    if statement["kind"] == "row_restriction":
        sql = f"SELECT 1 FROM `{statement['table']}` WHERE {sql}"
    # The analyzer takes one statement at a time. Only a transaction may have several.
    parts = _STATEMENT.findall(sql) if sql.endswith("COMMIT TRANSACTION") else [sql]
    return [objection for part in parts for objection in _analyze(part, statement)]


def _analyze(sql: str, statement: Entry) -> list[str]:
    request = service.AnalyzeRequest(
        sql_statement=sql,
        options={"language_options": LANGUAGE},
        simple_catalog=_catalog(statement),
    )
    try:
        _client().call_grpc_func("ZetaSqlLocalService_Analyze", request, service.AnalyzeResponse)
    except ServerError as error:
        return [str(error)]
    return []


@functools.cache
def _client() -> Any:
    # The optimizing compiler would take minutes over this module; the baseline one takes seconds.
    config = wasmtime.Config()
    config.wasm_threads = True
    bindings.wasmtime_config_strategy_set(config.ptr(), WINCH)
    with mock.patch.object(wasm_client, "Config", lambda: config):
        return wasm_client.WasmClient(get_wasm_path())


def _catalog(statement: Entry) -> Json:
    """Each table under every name by which the statement may call it."""
    root: Json = {"name": "root", "table": [], "catalog": []}
    for resource in statement["tables"].values():
        project, dataset, table = (
            resource["tableReference"][key] for key in ("projectId", "datasetId", "tableId")
        )
        paths = [[project, dataset, table], [f"{project}.{dataset}.{table}"]]
        if project == statement.get("project"):
            paths += [[dataset, table], [f"{dataset}.{table}"]]
        for *parents, name in paths:
            catalog = functools.reduce(_child, parents, root)
            catalog["table"].append({"name": name, "column": _columns(resource)})
    return root | {
        "builtin_function_options": {"language_options": LANGUAGE},
        "custom_tvf": [
            _history_function("APPENDS", _CHANGE_COLUMNS),
            _history_function("CHANGES", _CHANGE_COLUMNS | {"_CHANGE_IS_FOR_UPDATE": "BOOL"}),
        ],
    }


def _child(catalog: Json, name: str) -> Json:
    children: list[Json] = catalog["catalog"]
    if all(child["name"] != name for child in children):
        children.append({"name": name, "table": [], "catalog": []})
    return next(child for child in children if child["name"] == name)


def _columns(table: Json) -> list[Json]:
    fields = table["schema"].get("fields", [])
    columns = [{"name": field["name"], "type": _type(field)} for field in fields]
    partitioning = table.get("timePartitioning")
    if partitioning and not partitioning.get("field"):
        columns += [
            {"name": name, "type": _type({"type": kind}), "is_pseudo_column": True}
            for name, kind in _PSEUDO_COLUMNS.items()
        ]
    return columns


def _type(field: Json) -> Json:
    if field.get("mode") == "REPEATED":
        element = _type(field | {"mode": "NULLABLE"})
        return {"type_kind": "TYPE_ARRAY", "array_type": {"element_type": element}}
    if field["type"] in ("RECORD", "STRUCT"):
        members = [{"field_name": f["name"], "field_type": _type(f)} for f in field["fields"]]
        return {"type_kind": "TYPE_STRUCT", "struct_type": {"field": members}}
    if field["type"] == "RANGE":
        element = _type(field["rangeElementType"])
        return {"type_kind": "TYPE_RANGE", "range_type": {"element_type": element}}
    return {"type_kind": f"TYPE_{_KINDS.get(field['type'], field['type'])}"}


def _history_function(name: str, added: dict[str, str]) -> Json:
    """BigQuery's own NAME(TABLE t, start, end), which gives t's columns and the added ones."""
    # An argument that has no count yet is a signature's, not a call's.
    table = {"kind": "ARG_TYPE_RELATION", "num_occurrences": -1}
    moment = table | {"kind": "ARG_TYPE_FIXED", "type": _type({"type": "TIMESTAMP"})}
    columns = [{"name": column, "type": _type({"type": kind})} for column, kind in added.items()]
    return {
        "name_path": [name],
        "type": "FORWARD_INPUT_SCHEMA_TO_OUTPUT_SCHEMA_WITH_APPENDED_COLUMNS",
        "signature": {"argument": [table, moment, moment], "return_type": table},
        "custom_context": function_pb2.TVFRelationProto(column=columns).SerializeToString(),
    }
