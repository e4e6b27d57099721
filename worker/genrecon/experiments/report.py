"""What an experiment leaves: a Markdown table, a figure, and the numbers behind them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure


class Report(NamedTuple):
    name: str
    text: str
    figure: Figure
    arrays: dict[str, Any]

    def write(self, folder: Path) -> list[Path]:
        text, figure, arrays = (folder / f"{self.name}.{suffix}" for suffix in ("md", "png", "npz"))
        text.write_text(self.text, encoding="utf-8")
        self.figure.savefig(figure, dpi=120)
        np.savez(arrays, **self.arrays)
        return [text, figure, arrays]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))
