"""Changing the types inside a nested Arrow schema."""

from collections.abc import Callable

import pyarrow as pa


def retyped(schema: pa.Schema, change: Callable[[pa.DataType], pa.DataType]) -> pa.Schema:
    """The schema with `change` applied to each type that is neither a struct nor a list."""

    def walk(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_struct(kind):
            return pa.struct([(field.name, walk(field.type)) for field in kind])
        return pa.list_(walk(kind.value_type)) if pa.types.is_list(kind) else change(kind)

    return pa.schema([(field.name, walk(field.type)) for field in schema])
