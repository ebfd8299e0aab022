"""The shapes of data that paths are timed on."""

from dataclasses import dataclass

MAIN = {"lineitem": 1_000_000, "flights": 1_000_000, "github": 10_000, "wide": 30_000}
UNUSUAL = {
    "deep": 200_000,
    "sparse": 500_000,
    "text": 100_000,
    "exact": 400_000,
    "shuffled": 400_000,
}
ROWS = MAIN | UNUSUAL
"""Each shape's rows at scale 1: about 100 MB as text."""

KEYS = {"lineitem": "l_orderkey,l_linenumber", "github": "id", "wide": "id"} | dict.fromkeys(
    UNUSUAL, "id"
)
SMALL_ROWS = 1000


@dataclass(frozen=True)
class Data:
    shape: str
    rows: int

    @classmethod
    def scaled(cls, shape: str, scale: float) -> Data:
        return cls(shape, max(2 * SMALL_ROWS, round(ROWS[shape] * scale)))

    @property
    def name(self) -> str:
        return f"{self.shape}_{self.rows}"

    @property
    def small(self) -> Data:
        """The same shape with so few rows that a run on it is nearly all start-up."""
        return Data(self.shape, SMALL_ROWS)
