"""What the programs that use pyarrow share about types and NULL."""

from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
from pyarrow import csv


def retyped(schema: pa.Schema, change: Callable[[pa.DataType], pa.DataType]) -> pa.Schema:
    """The schema with `change` applied to each type that is neither a struct nor a list."""

    def walk(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_struct(kind):
            return pa.struct([(field.name, walk(field.type)) for field in kind])
        return pa.list_(walk(kind.value_type)) if pa.types.is_list(kind) else change(kind)

    return pa.schema([(field.name, walk(field.type)) for field in schema])


def csv_nulls(path: Path) -> csv.ConvertOptions:
    """The flights write NA, which in a column of text stays text. Other files write nothing."""
    if "flights" in f"{path.parent.name}/{path.name}":
        return csv.ConvertOptions(null_values=["NA"])
    return csv.ConvertOptions(null_values=[""], strings_can_be_null=True)
