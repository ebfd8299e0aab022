"""BigQuery as a Spark data source: `register(spark)`, and then `spark.read.format("bqferry")`.

Spark calls each method in whichever process it likes. The engine plans, reads and writes.
"""

import base64
import datetime
import decimal
import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import pyarrow
from pyspark import TaskContext
from pyspark.sql import SparkSession, datasource
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType

from bqferry import _native
from bqferry._errors import Error, InvalidError
from bqferry._options import given
from bqferry._stream import Stream

__all__ = ["BigQuery", "register"]

type _Condition = tuple[str, list[str], list[str], bool]


def register(spark: SparkSession) -> None:
    """Makes the format `bqferry` known to this session."""
    spark.conf.set("spark.sql.python.filterPushdown.enabled", "true")
    spark.dataSource.register(BigQuery)


class BigQuery(datasource.DataSource):
    @classmethod
    def name(cls) -> str:
        return "bqferry"

    def schema(self) -> StructType:
        return _columns(_Reader(self.options, StructType()).look_up())

    def reader(self, schema: StructType) -> datasource.DataSourceReader:
        reader = _Reader(self.options, schema)
        return _PushingReader(self.options, schema) if reader.pushes_filters else reader

    def writer(self, schema: StructType, overwrite: bool) -> datasource.DataSourceWriter:
        return _Writer(self.options, schema, overwrite)


class _Reader(datasource.DataSourceReader):
    def __init__(self, options: Mapping[str, str], schema: StructType) -> None:
        self.options = _spelled_alike(options)
        self.schema = schema
        self.conditions: list[_Condition] = []
        path, query = self.options.pop("path", ""), self.options.pop("query", "")
        if bool(path) == bool(query):
            remedy = 'give either load("bq://project/dataset/table") or option("query", SQL)'
            raise InvalidError("a read needs one source", remedy)
        self.source, self.is_query = path or query, bool(query)
        streams = self.options.pop("streams", None)
        if streams is not None and not (streams.isdecimal() and 1 <= int(streams) <= 1000):
            raise InvalidError(f"`streams` is {streams}", "give a number from 1 to 1000")
        self.streams = int(streams) if streams else None
        pushes = self.options.pop("push_filters", "false").lower()
        if pushes not in ("true", "false"):
            raise InvalidError(f"`push_filters` is {pushes}", "give true or false")
        self.pushes_filters = pushes == "true"

    def look_up(self) -> _native.SplitRead:
        """With only the columns of the DataFrame, whatever the table has gained since."""
        select = {"select": self.schema.names} if self.schema and not self.is_query else {}
        return _native.SplitRead(self.source, self.is_query, given({**self.options, **select}))

    def partitions(self) -> list[datasource.InputPartition]:
        read = self.look_up()
        found = {field.name: field.dataType.simpleString() for field in _columns(read)}
        for field in self.schema:
            if (wanted := field.dataType.simpleString()) != found.get(field.name):
                raise InvalidError(
                    f"column `{field.name}` is {wanted} in the DataFrame, "
                    f"and {found.get(field.name, 'missing')} in BigQuery",
                    "load it again, without schema()",
                )
        return list(map(datasource.InputPartition, read.split(self.streams, self.conditions)))

    def read(self, partition: datasource.InputPartition) -> Iterator[pyarrow.RecordBatch]:
        # Where there are no rows, Spark makes up one partition.
        if partition is not None and partition.value is not None:
            wanted = _in_arrow(self.schema)
            for batch in Stream(_native.read_piece(partition.value, given(self.options))):
                yield batch.select(wanted.names).cast(wanted)


class _PushingReader(_Reader):
    """Not the default: Spark keeps this plan for every later use of the same `load()`."""

    def pushFilters(self, filters: list[datasource.Filter]) -> Iterable[datasource.Filter]:
        self.conditions = [found for found in map(_condition, filters) if found]
        return filters


@dataclass
class _Staged(datasource.WriterCommitMessage):
    part: str | None


class _Writer(datasource.DataSourceArrowWriter):
    def __init__(self, options: Mapping[str, str], schema: StructType, overwrite: bool) -> None:
        self.options = _spelled_alike(options)
        self.table = self.options.pop("path", "")
        if not self.table:
            raise InvalidError("a write needs a table", 'give save("bq://project/dataset/table")')
        mode = self.options.setdefault("mode", "overwrite" if overwrite else "append")
        if overwrite and mode in ("append", "upsert"):
            cause = f'mode("overwrite") contradicts option("mode", "{mode}")'
            raise InvalidError(cause, 'use mode("append") with it')
        # Spark's word that a column has no NULL holds for one DataFrame, not for a table.
        self.columns = _in_arrow(schema.toNullable())
        self.plan = self._step().plan()

    def _step(self, batches: Iterator[pyarrow.RecordBatch] | None = None) -> _native.PartsWrite:
        frames = batches or iter([pyarrow.RecordBatchReader.from_batches(self.columns, [])])
        return _native.PartsWrite(frames, self.table, given(self.options))

    def write(self, iterator: Iterator[pyarrow.RecordBatch]) -> _Staged:
        first, task = next(iterator, None), TaskContext.get()
        if first is None:
            return _Staged(None)
        assert task, "Spark calls this in a task"
        step = self._step(itertools.chain([first], iterator))
        return _Staged(step.stage(self.plan, task.partitionId()))

    def commit(self, messages: list[datasource.WriterCommitMessage | None]) -> None:
        staged = [message for message in messages if isinstance(message, _Staged)]
        if len(staged) < len(messages):
            raise Error("a task has not said what it staged, so nothing was written")
        self._step().publish(self.plan, [message.part for message in staged if message.part])

    def abort(self, messages: list[datasource.WriterCommitMessage | None]) -> None:
        self._step().abort(self.plan)


def _spelled_alike(options: Mapping[str, str]) -> dict[str, str]:
    return {name.replace("-", "_"): value for name, value in options.items()}


def _in_arrow(schema: StructType) -> pyarrow.Schema:
    # Earlier releases of Spark assume the zone, and take no argument for it.
    takes_zone = "timezone" in inspect.signature(to_arrow_schema).parameters
    return to_arrow_schema(schema, timezone="UTC") if takes_zone else to_arrow_schema(schema)


def _columns(read: _native.SplitRead) -> StructType:
    schema: StructType = from_arrow_schema(pyarrow.schema(read), prefer_timestamp_ntz=True)
    return schema.toNullable()


def _condition(given: datasource.Filter, negated: bool = False) -> _Condition | None:
    if isinstance(given, datasource.Not):
        return _condition(given.child, not negated)
    parts = vars(given)
    values = [parts["value"]] if "value" in parts else []
    values = list(given.value) if isinstance(given, datasource.In) else values
    texts = [text for text in map(_text, values) if text is not None]
    if "attribute" not in parts or len(texts) < len(values):
        return None
    return type(given).__name__, list(parts["attribute"]), texts, negated


def _text(value: object) -> str | None:
    match value:
        case str() | int():
            return str(value)
        case decimal.Decimal():
            return format(value, "f")
        case datetime.date():
            return value.isoformat()
        case bytes() | bytearray():
            return base64.b64encode(value).decode()
    return None
