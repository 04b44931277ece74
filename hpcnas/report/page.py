"""Draws figures, and fills a template with them to make one file that needs no other."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from hpcnas.report.rendering import render
from hpcnas.report.style import STYLE, WIDTH
from hpcnas.report.table import Table, table_files

Drawings = dict[str, Callable[[], Figure]]


def page_files(
    template: str, drawings: Drawings, tables: dict[str, Table], **content: Any
) -> dict[str, bytes]:
    """Returns report.html, the tables and each figure's PNG and PDF, by their paths in the folder."""
    files = table_files(tables)
    figures = {}
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's tables have every name as text
        for name, draw in drawings.items():
            figure = draw()
            png, pdf = _png_and_pdf(figure)
            files |= {f"figures/{name}.png": png, f"figures/{name}.pdf": pdf}
            figures[name] = {"png": base64.b64encode(png).decode(), "width": figure.get_figwidth() / WIDTH}
    return files | {"report.html": render(template, content | {"figures": figures, "tables": tables})}


def _png_and_pdf(figure: Figure) -> tuple[bytes, bytes]:
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png")
    figure.set_layout_engine(None)  # laying out takes as long as drawing, and once is enough
    figure.savefig(pdf, format="pdf")
    return png.getvalue(), pdf.getvalue()
