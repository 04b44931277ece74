"""Runs the evaluate command."""

from pathlib import Path

from hpcnas.model import load
from hpcnas.model.evaluation import FILES
from hpcnas.runs.ownership import refuse_users_files
from hpcnas.workflow.loading import check_out_is_not_data


def evaluate(folder: Path, data: str, out: Path | None) -> str:
    """Scores a saved model, writes the two tables, and returns the text to print."""
    out = out.expanduser() if out else Path("evaluation", _folder_name(folder), _folder_name(Path(data)))
    check_out_is_not_data(out, data)
    refuse_users_files(out, dict.fromkeys(FILES, b""))
    evaluation = load(folder).evaluate(data)
    evaluation.write(out)
    return f"{evaluation}\nThe metrics by class and the predictions are in {out}"


def _folder_name(path: Path) -> str:
    """Names a folder after a path's last two parts, since the last alone is often just `best` or `test`."""
    path = path.expanduser()
    if not path.exists():  # the name of a data set, such as mnist
        return path.name
    return "-".join(path.resolve().parts[1:][-2:])
