"""The one way into a run, for the command line and for Python."""

from pathlib import Path
from typing import Any

from hpcnas.cluster.devices import visible_gpus
from hpcnas.cluster.local import LocalPool
from hpcnas.cluster.protocol import Pool
from hpcnas.config.resolving import CodeNotNamed, resolve
from hpcnas.config.user_code import import_user_code
from hpcnas.engine.progress import Display
from hpcnas.report import write_closing_report
from hpcnas.runs.info import Command
from hpcnas.runs.run import Run
from hpcnas.runs.summary import summarise
from hpcnas.workflow.fine_tuning import FineTuning
from hpcnas.workflow.loading import Source, load_data, load_for_search
from hpcnas.workflow.pretrained_start import pretrained_start
from hpcnas.workflow.search import run_search
from hpcnas.workflow.train import run_training


def start_run(
    command: Command,
    given: dict[str, Any],
    pool: Pool | None,
    launched: float,
    display: Display,
    source: Source | None = None,
) -> Run:
    """Starts or continues a run, and reports on it. Without a pool, its workers are local processes."""
    given, tuning = import_user_code(given), None
    if command == "train" and _is_a_folder(given["architecture"]):
        tuning = FineTuning(given.pop("architecture"))
        given = tuning.settings(given)
    try:
        settings = resolve(command, given)
    except CodeNotNamed as missing:
        if not missing.finished:
            raise
        display.say(summarise(missing.finished))
        return missing.finished
    pool = pool or LocalPool(launched, settings.workers, settings.seeds if command == "train" else None)
    if tuning:
        data = tuning.load_data(settings)
        run = run_training(settings, data, pool, display, tuning.starts(settings, data))
    elif command == "train" and settings.pretrained:
        data = load_data(settings)
        run = run_training(settings, data, pool, display, [pretrained_start(settings, data)])
    elif command == "train":
        run = run_training(settings, load_data(settings, source), pool, display)
    else:
        data = load_for_search(settings, source, on_gpus=bool(visible_gpus(settings.device)))
        run = run_search(settings, data, pool, display)
    display.say(summarise(run))
    write_closing_report(run, display.say)
    return run


def _is_a_folder(text: str) -> bool:
    """Says whether the text names a folder and not an architecture, which never has a slash."""
    return "/" in text or Path(text).is_dir()
