"""Writes report.html and its figures. Matplotlib and Jinja2 are imported only when one is written."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from hpcnas.errors import InputError
from hpcnas.runs.ownership import remove_owned, write_unless_users, written
from hpcnas.runs.run import IMAGES_PAGE, LiveRun, Run

_COMPARISON = Path("comparison")
_PAGE = "report.html"
_PARTS = re.compile(r"(figures|tables)/[\w-]+\.\w+|methods\.(txt|tex)|combined\.csv")


def write_report(folders: Sequence[Path], out: Path | None = None) -> Path:
    """Writes one run's report, by default into its folder, or a comparison of several into `comparison`."""
    from hpcnas.report.comparison import comparison_files
    from hpcnas.report.one_run import report_files

    runs = [Run(folder) for folder in {folder.resolve(): folder for folder in folders}.values()]
    out = out.expanduser() if out else runs[0].path if len(runs) == 1 else _COMPARISON
    is_a_run = (out / "run.json").exists()
    if is_a_run and (len(runs) > 1 or not out.samefile(runs[0].path)):
        raise InputError(f"{out} holds a run, whose own report would be overwritten: choose another --out")
    files = report_files(runs[0]) if len(runs) == 1 else comparison_files(runs)
    if len(runs) == 1 and not is_a_run and (images := runs[0].path / IMAGES_PAGE).is_file():
        files[IMAGES_PAGE] = images.read_bytes()  # only a job has the data that it is made from
    if is_a_run:
        with suppress(OSError):  # writing will fail too, and say why
            runs[0].recognise_own_files()
    write_unless_users(out, files)
    has_stale_images = not is_a_run and IMAGES_PAGE not in files
    remove_owned(out, [*_left_over(out, files), *[IMAGES_PAGE] * has_stale_images])
    return out / _PAGE


def write_closing_report(run: LiveRun, say: Callable[[str], None]) -> None:
    """Writes the report of a run that is finished and saved, so nothing that goes wrong may fail its job."""
    try:
        from hpcnas.report.one_run import report_files

        files = report_files(run)
        run.write_afterwards(files, stale=_left_over(run.path, files))
        say(f"Report: {run.path / _PAGE}")
    except Exception as error:
        say(f"The report was not written ({error!r}). To try again: python -m hpcnas report {run.path}")


def _left_over(folder: Path, files: Collection[str]) -> list[str]:
    """Lists the parts of an earlier report that the new one lacks, and that would pass for its own."""
    return [name for name in written(folder) if name not in files and _PARTS.fullmatch(name)]
