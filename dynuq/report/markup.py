"""A table as text, Markdown and LaTeX. Whatever a user named stays text in each."""

import re
from collections.abc import Sequence

import rich.box
import rich.table
from rich.console import Console

from dynuq.report.table import Best, Table

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"β": r"$\beta$", "±": r"$\pm$", "↓": r"$\downarrow$", "↑": r"$\uparrow$", "–": "--"}
    | {"σ": r"$\sigma$", "“": "``", "”": "''"}
)


def to_text(table: Table) -> str:
    """No cell is wrapped or cut off. A dataset's name stands over the first of its columns."""
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    above = [name if column == 0 else "" for name, count in table.datasets for column in range(count)]
    for name, (_, title) in zip(above, table.header, strict=True):
        grid.add_column(f"{name}\n{title}")
    for row in table.rows:
        grid.add_row(*(f"{cell}*" if isinstance(cell, Best) else cell for cell in row))
    console = Console(width=100_000, markup=False, emoji=False, highlight=False, legacy_windows=False)
    lines = ["".join(part.text for part in line).rstrip() for line in console.render_lines(grid, pad=False)]
    return "\n".join([*lines, "", *table.captions("*")])


def to_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        plain = re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))
        return f"**{plain}**" if isinstance(text, Best) else plain

    header = [escape(f"{dataset} {title}") for dataset, title in table.header]
    lines = [header, ["---"] * len(header), *([escape(cell) for cell in row] for row in table.rows)]
    body = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"{body}\n{escape(' '.join(table.captions('Bold')))}\n"


def to_latex(table: Table) -> str:
    def escape(text: str) -> str:
        plain = text.translate(_LATEX)
        return rf"{{\boldmath\textbf{{{plain}}}}}" if isinstance(text, Best) else plain

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(escape, cells)) + r" \\"

    top = [rf"\multicolumn{{{count}}}{{c}}{{{name.translate(_LATEX)}}}" for name, count in table.datasets]
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{' '.join(table.captions('Bold')).translate(_LATEX)}}}",
        rf"\begin{{tabular}}{{{''.join('c' if dataset else 'l' for dataset, _ in table.header)}}}",
        r"\toprule",
        *([" & ".join(top) + r" \\"] if any(name for name, _ in table.datasets) else []),
        line([title for _, title in table.header]),
        r"\midrule",
        *map(line, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
