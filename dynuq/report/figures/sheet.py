"""A figure as equal panels that each stand alone, so that a page can flow them to any screen's width."""

import math
from io import BytesIO
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator
from PIL import Image

from dynuq._support.files import replacing

GREY = "#777777"
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "zorder": 0}

_WIDTH, _HEIGHT, _DPI = 3.6, 3.0, 160  # of a panel, in inches
_LEFT, _BOTTOM, _RIGHT, _TOP = 0.68, 0.52, 0.16, 0.48
_MOST_COLUMNS = 4
_MOST_LETTERS = 42
_LONG_LEGEND = 6  # entries


class NewPanel(Protocol):
    def __call__(self, title: str, **settings: Any) -> Axes: ...


class Rendering(NamedTuple):
    """A figure's two files, and each panel's title and PNG."""

    png: bytes
    pdf: bytes
    panels: list[tuple[str, bytes]]

    def save(self, stem: Path) -> None:
        for suffix, content in ((".png", self.png), (".pdf", self.pdf)):
            with replacing(stem.with_suffix(suffix)) as temporary:
                temporary.write_bytes(content)


class _NotebookFigure(Figure):
    """Shows itself as a cell's result, whether or not pyplot has been imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(png := BytesIO(), format="png", dpi=100)
        return png.getvalue()


class Sheet:
    """Each dataset's panels start a new row."""

    def __init__(self) -> None:
        self.figure = _NotebookFigure(dpi=_DPI)
        self.panels: list[tuple[str, Axes]] = []

    def panel(self, dataset: str, title: str, **settings: Any) -> Axes:
        """`settings` are those of `Axes.set`."""
        axes = self.figure.add_axes((0, 0, 1, 1), **settings)
        lines = filter(None, [dataset, *title.split("\n")])
        axes.set_title("\n".join(map(shortened, lines)), fontsize=9, y=1, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
        for axis in (axes.xaxis, axes.yaxis):
            axis.label.set(fontsize=9, parse_math=False, text=shortened(axis.label.get_text()))
        self.panels.append((dataset, axes))
        return axes

    def arranged(self) -> Figure:
        self._arrange()
        return self.figure

    def render(self) -> Rendering:
        cells, png, pdf = self._arrange(), BytesIO(), BytesIO()
        self.figure.savefig(png, format="png", dpi=_DPI)
        with rc_context({"pdf.fonttype": 42}):  # publishers refuse the default, Type 3
            self.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        picture, width, height, tiles = Image.open(png), round(_WIDTH * _DPI), round(_HEIGHT * _DPI), []
        for (_, axes), (row, column) in zip(self.panels, cells, strict=True):
            part = picture.crop((column * width, row * height, (column + 1) * width, (row + 1) * height))
            part.convert("RGB").save(tile := BytesIO(), "png")
            tiles.append((axes.get_title().replace("\n", ", "), tile.getvalue()))
        return Rendering(png.getvalue(), pdf.getvalue(), tiles)

    def _arrange(self) -> list[tuple[int, int]]:
        cells: list[tuple[int, int]] = []
        for _, own in groupby(self.panels, lambda panel: panel[0]):
            first = cells[-1][0] + 1 if cells else 0
            cells += [divmod(first * _MOST_COLUMNS + index, _MOST_COLUMNS) for index, _ in enumerate(own)]
        if len(cells) <= _MOST_COLUMNS // 2:
            cells = [(0, column) for column in range(len(cells))]
        width, height = _WIDTH * (max(column for _, column in cells) + 1), _HEIGHT * (cells[-1][0] + 1)
        self.figure.set_size_inches(width, height)
        size = ((_WIDTH - _LEFT - _RIGHT) / width, (_HEIGHT - _BOTTOM - _TOP) / height)
        for (_, axes), (row, column) in zip(self.panels, cells, strict=True):
            corner = ((column * _WIDTH + _LEFT) / width, 1 - ((row + 1) * _HEIGHT - _BOTTOM) / height)
            axes.set_position((*corner, *size))
            _tick_logs(axes)
        return cells


def _tick_logs(axes: Axes) -> None:
    """Minor ticks would take most of the drawing time, so only a short axis has any between its decades."""
    for axis, (low, high) in ((axes.xaxis, axes.get_xlim()), (axes.yaxis, axes.get_ylim())):
        if axis.get_scale() == "log":
            subs = (1,) if high > 100 * low else (1, 2, 5) if high > 5 * low else range(1, 10)
            axis.set(minor_locator=NullLocator(), major_locator=LogLocator(subs=subs, numticks=6))
            axis.set_major_formatter(lambda value, _: f"{value:.2g}".replace("e-0", "e-"))


def legend(axes: Axes, where: Any, **settings: Any) -> None:
    handles, names = axes.get_legend_handles_labels()
    style: dict[str, Any] = {"fontsize": 7, "framealpha": 0.7, "edgecolor": "none", "labelspacing": 0.25}
    if len(names) > _LONG_LEGEND:  # in a corner it would hide the curves, so it gets a strip of its own
        where, style = "upper center", style | {"fontsize": 5, "handlelength": 1.2, "columnspacing": 0.8}
        names, settings = [shortened(name, 28) for name in names], {"ncols": 2, "borderaxespad": 0}
        _make_room_above(axes, min(0.05 * math.ceil(len(names) / 2) + 0.04, 0.6))
    for text in axes.legend(handles, [*map(shortened, names)], loc=where, **style | settings).get_texts():
        text.set_parse_math(False)


def _make_room_above(axes: Axes, share: float) -> None:
    """Stretch the vertical axis, so that this share of the panel is empty at its top."""
    scale = axes.yaxis.get_transform()
    low, high = scale.transform(axes.get_ylim())
    top = axes.get_ylim()[1]
    if axes.get_yscale() == "linear":  # a share of 1.2 would make no sense
        axes.set_yticks([tick for tick in axes.get_yticks() if axes.get_ylim()[0] <= tick <= top])
    axes.set_ylim(*scale.inverted().transform([low, low + (high - low) / (1 - share)]))


def shortened(text: str, most: int = _MOST_LETTERS) -> str:
    """Paths differ at their ends, so the middle goes."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
