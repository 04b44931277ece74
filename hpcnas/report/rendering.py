"""Fills a template, in which users' text stays text."""

from collections.abc import Callable
from typing import Any

import jinja2

from hpcnas import __version__
from hpcnas.csv_text import printable
from hpcnas.durations import format_duration


def render(template: str, content: dict[str, Any]) -> bytes:
    """Returns the page that a template makes of this content, with all text escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hpcnas.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {
        "percent": _or_dash("{:.2%}"),
        "grouped": _or_dash("{:,.0f}"),
        "short": _or_dash("{:.3g}"),
        "duration": format_duration,
    }
    return printable(environment.get_template(template).render(content, version=__version__)).encode()


def _or_dash(layout: str) -> Callable[[float | None], str]:
    return lambda value: "\N{EN DASH}" if value is None else layout.format(value)
