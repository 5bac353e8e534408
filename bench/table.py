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
        """The rows, and under them the geometric means of the ratios."""
        ratios: dict[str, list[float]] = {}
        figures: dict[str, dict[str, float]] = {name: {} for name in self.rows}
        for name, row in self.rows.items():
            for column, cell in row.items():
                figures[name][column] = cell.value if isinstance(cell, Ratio) else cell
                if isinstance(cell, Ratio):
                    ratios.setdefault(column, []).append(cell.value)
        if ratios and len(self.rows) > 1:
            means = {column: statistics.geometric_mean(cells) for column, cells in ratios.items()}
            figures["geometric mean"] = means
        return figures

    def markdown(self) -> str:
        figures = self.figures()
        columns = list(dict.fromkeys(column for row in figures.values() for column in row))
        lines = [["model", *columns], ["---", *["---:"] * len(columns)]]
        for name, row in figures.items():
            lines.append([name, *(_spell(row[c]) if c in row else "" for c in columns)])
        return f"### {self.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _spell(value: float) -> str:
    """At least three significant digits."""
    if isinstance(value, int) or value == 0 or not math.isfinite(value):
        return f"{value:g}"
    if abs(value) < 1e-3:
        return f"{value:.0e}"
    return f"{value:.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"
