"""Checks a logged request against Google's discovery documents for BigQuery and Cloud Storage."""

import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from googleapiclient.discovery_cache import get_static_doc

from interop.traffic import Entry

# These go to the sign-in services, or to an address that the server handed out.
UNDESCRIBED = {"token", "generateAccessToken", "upload.chunk", "upload.status"}
_INTEGER_RANGES = {
    "int32": range(-(2**31), 2**31),
    "uint32": range(2**32),
    "int64": range(-(2**63), 2**63),
    "uint64": range(2**64),
}
_JSON_TYPES: dict[str, tuple[type, ...]] = {
    "array": (list,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "object": (dict,),
    "string": (str,),
}

Json = dict[str, Any]


@dataclass(frozen=True)
class _Method:
    document: Json
    description: Json
    path: re.Pattern[str]


def objections(request: Entry) -> list[str]:
    """Each way in which the request departs from its method's description."""
    if request["operation"] in UNDESCRIBED:
        return []
    for method in _methods():
        is_same_verb = method.description["httpMethod"] == request["method"]
        if is_same_verb and method.path.fullmatch(request["path"]):
            return [*_parameters(method, request["query"]), *_body(method, request["body"])]
    return [f"no method is {request['method']} {request['path']}"]


@functools.cache
def _methods() -> list[_Method]:
    found = []
    for name, version in [("bigquery", "v2"), ("storage", "v1")]:
        document = json.loads(get_static_doc(name, version))
        for resource in document["resources"].values():
            for method in resource.get("methods", {}).values():
                paths = [f"/{document['servicePath']}{method.get('flatPath', method['path'])}"]
                if upload := method.get("mediaUpload"):
                    paths.append(upload["protocols"]["simple"]["path"])
                pattern = re.sub(r"\{[^}]*\}", "[^/]+", "|".join(paths))
                found.append(_Method(document, method, re.compile(pattern)))
    return found


def _parameters(method: _Method, given: dict[str, str]) -> Iterator[str]:
    known = method.document["parameters"] | method.description.get("parameters", {})
    known = {name: kind for name, kind in known.items() if kind["location"] == "query"}
    for name, kind in known.items():
        if kind.get("required") and name not in given:
            yield f"?{name} is missing"
    for name, text in given.items():
        if name not in known:
            yield f"?{name} is unknown"
        elif known[name]["type"] != "boolean" or text not in ("true", "false"):
            yield from _value(method, known[name], text, f"?{name}")


def _body(method: _Method, body: Json | None) -> Iterator[str]:
    if "request" in method.description:
        yield from _value(method, method.description["request"], body, "body")
    elif body:
        yield "the method takes no body"


def _value(method: _Method, kind: Json, value: Any, place: str) -> Iterator[str]:
    kind = method.document["schemas"][kind["$ref"]] if "$ref" in kind else kind
    # Null clears a field.
    if value is None or kind["type"] == "any":
        return
    if allowed := _INTEGER_RANGES.get(kind.get("format", "")):
        # Google's JSON mapping takes any integer as a number or as its digits.
        if not re.fullmatch(r"-?\d+", str(value)) or int(value) not in allowed:
            yield f"{place} is {value!r}, which is no {kind['format']}"
    elif type(value) not in _JSON_TYPES[kind["type"]]:
        yield f"{place} is {value!r}, which is no {kind['type']}"
    elif value not in kind.get("enum", [value]):
        yield f"{place} is {value!r}, which is not among {kind['enum']}"
    elif isinstance(value, list):
        for item in value:
            yield from _value(method, kind["items"], item, f"{place}[]")
    elif isinstance(value, dict):
        for name, item in value.items():
            if inner := kind.get("properties", {}).get(name, kind.get("additionalProperties")):
                yield from _value(method, inner, item, f"{place}.{name}")
            else:
                yield f"{place}.{name} is unknown"
