"""Results as rows of figures, for Markdown and JSON alike."""

import math
import statistics
from dataclasses import dataclass, field

MIB = 2**20


@dataclass(frozen=True)
class Ratio:
    """A figure that is summed up by its geometric mean."""

    value: float


Row = dict[str, float | Ratio]


@dataclass
class Table:
    title: str
    rows: dict[str, Row] = field(default_factory=dict)

    def figures(self) -> dict[str, dict[str, float]]:
        """The rows that have ratios, the geometric means of those, and then the other rows."""
        covered = {name: row for name, row in self.rows.items() if _ratios(row)}
        others = {name: row for name, row in self.rows.items() if name not in covered}
        means = {}
        if len(covered) > 1:
            means["geometric mean of the above" if others else "geometric mean"] = _means(covered)
        return {name: _values(row) for name, row in (covered | means | others).items()}

    def markdown(self) -> str:
        figures = self.figures()
        columns = list(dict.fromkeys(column for row in figures.values() for column in row))
        lines = [["model", *columns], ["---", *["---:"] * len(columns)]]
        for name, row in figures.items():
            lines.append([name, *(_spell(row[c]) if c in row else "" for c in columns)])
        return f"### {self.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _ratios(row: Row) -> dict[str, float]:
    return {column: cell.value for column, cell in row.items() if isinstance(cell, Ratio)}


def _values(row: Row) -> dict[str, float]:
    return {column: cell.value if isinstance(cell, Ratio) else cell for column, cell in row.items()}


def _means(rows: dict[str, Row]) -> Row:
    columns: dict[str, list[float]] = {}
    for row in rows.values():
        for column, ratio in _ratios(row).items():
            columns.setdefault(column, []).append(ratio)
    return {column: statistics.geometric_mean(ratios) for column, ratios in columns.items()}


def _spell(value: float) -> str:
    """At least three significant digits."""
    if isinstance(value, int) or value == 0 or not math.isfinite(value):
        return f"{value:g}"
    if abs(value) < 1e-3:
        return f"{value:.0e}"
    return f"{value:.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"
