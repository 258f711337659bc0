"""A table as text, Markdown and LaTeX. Whatever a user named stays text in each."""

import re
from collections.abc import Sequence
from itertools import groupby

from dynuq.report.table import Table

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"β": r"$\beta$", "±": r"$\pm$", "↓": r"$\downarrow$", "↑": r"$\uparrow$", "–": "--"}
)


def _datasets(table: Table) -> list[tuple[str, int]]:
    """Each dataset's name, and the number of columns under it."""
    return [(name, len(list(columns))) for name, columns in groupby(name for name, _ in table.header)]


def to_text(table: Table) -> str:
    lines = [[title for _, title in table.header], *table.rows]
    widths = [max(map(len, column)) + 3 for column in zip(*lines, strict=True)]
    top, column = "", 0
    for name, count in _datasets(table):
        top = top.ljust(sum(widths[:column])) + (f"{name} " if name else "")
        column += count
    header, *body = ("".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    return "\n".join([top.rstrip(), header, "─" * (sum(widths) - 3), *body, "", *table.notes])


def to_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))

    header = [escape(f"{dataset} {title}") for dataset, title in table.header]
    lines = [header, ["---"] * len(header), *([escape(cell) for cell in row] for row in table.rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{escape(' '.join(table.notes))}\n"


def to_latex(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(cell.translate(_LATEX) for cell in cells) + r" \\"

    top = [rf"\multicolumn{{{count}}}{{c}}{{{name.translate(_LATEX)}}}" for name, count in _datasets(table)]
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{' '.join(table.notes).translate(_LATEX)}}}",
        rf"\begin{{tabular}}{{{''.join('c' if dataset else 'l' for dataset, _ in table.header)}}}",
        r"\toprule",
        " & ".join(top) + r" \\",
        line([title for _, title in table.header]),
        r"\midrule",
        *map(line, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
