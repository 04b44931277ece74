"""A table that the report shows, and also writes as CSV and as LaTeX. Users' names stay text in all three."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from hpcnas.csv_text import printable, to_csv

Kind = Literal["text", "code", "count", "short", "percent", "points", "estimate"]

_DASH = "\N{EN DASH}"
_LAYOUTS = {"text": "{}", "code": "{}", "count": "{:,.0f}", "short": "{:.3g}", "percent": "{:.2%}"}
_MOST_ROWS_ON_A_PAGE = 40
_MOST_BESIDE_CODE = 7  # columns
_WIDE_TEXT = 30  # letters, above which a column of LaTeX wraps
_LATEX = {letter: rf"\{letter}" for letter in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    _DASH: "--",
    # At the start of a row these would be arguments of the line break before it, or else form ligatures.
    **{letter: f"{{{letter}}}" for letter in "[*-`"},
}


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float | None
    low: float | None = None
    high: float | None = None
    layout: str = "{:.2%}"

    @property
    def text(self) -> str:
        return _DASH if self.value is None else self.layout.format(self.value)

    @property
    def interval(self) -> str:
        if self.low is None:
            return ""
        return " to ".join(self.layout.format(end).removesuffix("%") for end in (self.low, self.high))


class Column(NamedTuple):
    """Says which value of each row a column shows, and how it is formatted."""

    key: str  # in the rows, and in the CSV file
    title: str
    kind: Kind = "text"

    @property
    def is_text(self) -> bool:
        return self.kind in ("text", "code")

    def text(self, row: dict[str, Any]) -> str:
        """Returns the row's cell as people read it. An estimate's interval comes apart, from `interval`."""
        if (value := row.get(self.key)) is None:
            return "" if self.is_text else _DASH
        if self.kind == "points":
            return f"{100 * value:+.2f}"
        return value.text if self.kind == "estimate" else _LAYOUTS[self.kind].format(value)

    def interval(self, row: dict[str, Any]) -> str:
        return value.interval if isinstance(value := row.get(self.key), Estimate) else ""


class Table(NamedTuple):
    """Holds rows of values, and the columns that are shown of them."""

    columns: list[Column]
    rows: list[dict[str, Any]]  # one with a true "chosen" stands out on the page

    @classmethod
    def of(cls, columns: Iterable[Column], rows: Iterable[dict[str, Any]]) -> Table:
        """Makes a table without the columns that are empty in every row."""
        rows = list(rows)
        return cls([one for one in columns if any(row.get(one.key) is not None for row in rows)], rows)

    @property
    def below(self) -> Column | None:
        """The column of architectures, if there are so many others that it gets a line of its own."""
        codes = (column for column in self.columns if column.kind == "code")
        return next(codes, None) if len(self.columns) > _MOST_BESIDE_CODE else None

    @property
    def beside(self) -> list[Column]:
        """The columns that share a line, which are all but the one `below`."""
        return [column for column in self.columns if column != self.below]

    def to_csv(self) -> bytes:
        """Returns the table as CSV, with three columns for an estimate and with shares from 0 to 1."""
        ends = {"estimate": ("", "_low", "_high")}
        keys = [column.key + end for column in self.columns for end in ends.get(column.kind, ("",))]
        return to_csv((dict(_flat(row)) for row in self.rows), keys)

    def to_latex(self) -> bytes:
        """Returns a tabular, or a longtable if it would not fit a page. Both use booktabs."""
        kind = "tabular" if len(self.rows) <= _MOST_ROWS_ON_A_PAGE else "longtable"
        packages = "booktabs" if kind == "tabular" else "booktabs,longtable"
        stacks = sum(column.kind == "estimate" for column in self.columns) > 2  # or it would be too wide

        def cell(column: Column, row: dict[str, Any]) -> str:
            text, interval = latex(column.text(row)), latex(column.interval(row))
            if interval and stacks:
                return (
                    rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{text}\\[-2pt]\scriptsize {interval}\end{{tabular}}"
                )
            return f"{text} ({interval})" if interval else text

        def alignment(column: Column) -> str:
            if not column.is_text:
                return "r"
            is_wide = any(len(column.text(row)) > _WIDE_TEXT for row in self.rows)
            return r"p{0.21\linewidth}" if is_wide else "l"

        def line(row: dict[str, Any]) -> str:
            cells = " & ".join(cell(column, row) for column in self.beside) + r" \\"
            if not self.below:
                return cells
            span = rf"\multicolumn{{{len(self.beside)}}}{{p{{0.95\linewidth}}}}"
            return rf"{cells} {span}{{\scriptsize {cell(self.below, row)}}} \\ \addlinespace"

        def heading(column: Column) -> str:
            """Breaks a long title over a column of numbers before its last word."""
            *first, last = latex(column.title).split()
            if column.is_text or not first or len(self.columns) < 4:
                return latex(column.title)
            return rf"\begin{{tabular}}[b]{{@{{}}r@{{}}}}{' '.join(first)}\\ {last}\end{{tabular}}"

        lines = [
            rf"% Needs \usepackage{{{packages}}}",
            rf"\begin{{{kind}}}{{{''.join(map(alignment, self.beside))}}}",
            r"\toprule",
            " & ".join(map(heading, self.beside)) + r" \\",
            r"\midrule" + r" \endhead" * (kind == "longtable"),
            *map(line, self.rows),
            r"\bottomrule",
            rf"\end{{{kind}}}",
        ]
        return "".join(f"{line}\n" for line in lines).encode()


def latex(text: str) -> str:
    """Escapes text, so that LaTeX prints it and runs none of it."""
    text = re.sub(r"[\s\x00-\x1f\x7f]+", " ", printable(text))
    # A parenthesis after a rule would be its argument.
    return re.sub(r"^\(", "{(}", text.translate(str.maketrans(_LATEX)))


def table_files(tables: dict[str, Table]) -> dict[str, bytes]:
    """Returns the files of the tables that have rows, by their paths in the report's folder."""
    files: dict[str, bytes] = {}
    for name, table in tables.items():
        if table.rows:
            files |= {f"tables/{name}.csv": table.to_csv(), f"tables/{name}.tex": table.to_latex()}
    return files


def _flat(row: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, Estimate):
            yield from zip((key, f"{key}_low", f"{key}_high"), value, strict=False)
        else:
            yield key, value
