"""Results that show as tables, in a terminal and in a notebook."""

import html
from collections.abc import Sequence
from dataclasses import dataclass

from f2llm_pipeline.base.errors import printable


@dataclass(frozen=True)
class ReportTable:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    @property
    def alignments(self) -> list[str]:
        return ["right" if type(cell) is int else "left" for cell in self.rows[0]]

    @property
    def cells(self) -> list[list[str]]:
        return [[f"{c:,}" if type(c) is int else printable(c) for c in row] for row in self.rows]

    def as_html(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            aligned = zip(self.alignments, map(html.escape, cells), strict=True)
            inner = "".join(f'<{tag} style="text-align:{to}">{c}</{tag}>' for to, c in aligned)
            return f"<tr>{inner}</tr>"

        lines = [line("th", self.header), *(line("td", row) for row in self.cells)]
        # The class keeps Jupyter from reading the dollar signs of a name as mathematics.
        return f'<table class="tex2jax_ignore">{"".join(lines)}</table>'


type Section = ReportTable | str


class Report:
    def sections(self) -> list[Section]:
        """The tables and sentences to show. A table with no rows is left out."""
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return "\n".join(
            f"<p>{html.escape(printable(each))}</p>" if isinstance(each, str) else each.as_html()
            for each in self.sections()
            if isinstance(each, str) or each.rows
        )


def byte_size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
