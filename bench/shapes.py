"""The shapes of data that paths are timed on."""

from dataclasses import dataclass

ROWS = {"lineitem": 1_000_000, "flights": 1_000_000, "github": 10_000, "wide": 30_000}
"""Each shape's rows at scale 1: 90 to 170 MB as CSV, or for `github` as JSONL."""

KEYS = {"lineitem": "l_orderkey,l_linenumber", "github": "id", "wide": "id"}
SMALL_ROWS = 1000


@dataclass(frozen=True)
class Data:
    shape: str
    rows: int

    @classmethod
    def scaled(cls, shape: str, scale: float) -> "Data":
        return cls(shape, max(2 * SMALL_ROWS, round(ROWS[shape] * scale)))

    @property
    def name(self) -> str:
        return f"{self.shape}_{self.rows}"

    @property
    def small(self) -> "Data":
        """The same shape with so few rows that a run on it is nearly all start-up."""
        return Data(self.shape, SMALL_ROWS)
