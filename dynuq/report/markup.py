"""A table as text, Markdown and LaTeX. Whatever a user named stays text in each."""

import re
from collections.abc import Sequence

from dynuq.report.table import Best, Table

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"β": r"$\beta$", "±": r"$\pm$", "↓": r"$\downarrow$", "↑": r"$\uparrow$", "–": "--"}
    | {"σ": r"$\sigma$", "“": "``", "”": "''"}
)


def to_text(table: Table) -> str:
    rows = ([cell + "*" * isinstance(cell, Best) for cell in row] for row in table.rows)
    lines = [[title for _, title in table.header], *rows]
    widths = [max(map(len, column)) + 3 for column in zip(*lines, strict=True)]
    top, column = "", 0
    for name, count in table.datasets:
        top = top.ljust(sum(widths[:column])) + (f"{name} " if name else "")
        column += count
    header, *body = ("".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    return "\n".join([top.rstrip(), header, "─" * (sum(widths) - 3), *body, "", *table.captions("*")])


def to_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        plain = re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))
        return f"**{plain}**" if isinstance(text, Best) else plain

    header = [escape(f"{dataset} {title}") for dataset, title in table.header]
    lines = [header, ["---"] * len(header), *([escape(cell) for cell in row] for row in table.rows)]
    return (
        "".join(f"| {' | '.join(line)} |\n" for line in lines)
        + f"\n{escape(' '.join(table.captions('Bold')))}\n"
    )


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
        *[" & ".join(top) + r" \\"] * any(name for name, _ in table.datasets),
        line([title for _, title in table.header]),
        r"\midrule",
        *map(line, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
