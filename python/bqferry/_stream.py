"""What the calls return."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from bqferry import _native
from bqferry._errors import InvalidError

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow


class Summary(NamedTuple):
    """A call's counts. Read is always written + rejected + filtered + superseded."""

    rows_read: int
    rows_written: int
    rows_rejected: int
    rows_filtered: int
    rows_superseded: int
    rows_changed: int
    """By your own statement."""
    bytes_billed: int
    verified: bool = False
    plan: str | None = None
    """What a dry run would have done."""
    bytes_estimated: int | None = None
    """What a dry run would have billed."""


class Stream:
    """Rows on their way, to be taken once, by anything that knows the Arrow PyCapsule interface.

    That interface carries a failure only as text, so its consumers raise exceptions of their own.
    The methods here and a `with` block raise the real one: a `bqferry.Error` or KeyboardInterrupt.
    """

    def __init__(self, native: _native.Stream) -> None:
        self._native = native

    def __arrow_c_schema__(self) -> object:
        return self._native.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._native.export()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        try:
            if isinstance(raised, Exception):
                self._native.check()
        except BaseException as real:
            raise real from None
        finally:
            self.close()

    def __iter__(self) -> Iterator[pyarrow.RecordBatch]:
        import pyarrow

        with self:
            yield from pyarrow.RecordBatchReader.from_stream(self)

    def to_arrow(self) -> pyarrow.Table:
        import pyarrow

        with self:
            return pyarrow.table(self)

    def to_pandas(self) -> pandas.DataFrame:
        """With Arrow's types, since NumPy's would make floats of integers beside a NULL."""
        import pandas

        return self.to_arrow().to_pandas(types_mapper=pandas.ArrowDtype)

    def to_polars(self) -> polars.DataFrame:
        import polars

        with self:
            if name := self._native.wide_decimal():
                raise InvalidError(
                    f"column `{name}` holds a BIGNUMERIC, for which polars has no type",
                    f'read it as another, such as with cast={{"{name}": "STRING"}}',
                )
            return polars.DataFrame(self)

    @property
    def summary(self) -> Summary:
        """The counts so far. Written rows are those handed to the consumer."""
        return Summary(**self._native.counts())

    def close(self) -> None:
        """Stops the read and removes what it staged. Dropping the stream does so too."""
        self._native.close()
