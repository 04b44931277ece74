"""The commands. Each imports what it needs when it runs, so that the quick ones stay quick."""

import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from hpcnas.config.settings import DATA_SETTINGS, SEARCH_SETTINGS, TRAIN_SETTINGS, validate
from hpcnas.config.user_code import import_user_code

if TYPE_CHECKING:
    from hpcnas.cluster.protocol import Pool

Arguments = dict[str, Any]


class Launch(NamedTuple):
    """Says how and when this process was started."""

    pool: Pool | None  # the other ranks, under a launcher
    time: float


class Command(NamedTuple):
    """Describes a command: its line of help, its function, its own arguments and its settings."""

    about: str
    run: Callable[[Launch, Arguments], None]
    own: dict[str, dict[str, Any]]  # its own arguments, as for argparse's add_argument
    settings: tuple[str, ...] = ()


def _end_quietly_on_closed_pipe() -> None:
    """Lets `| head` end the process, as it does other programs, where Python would raise."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)


def _print(result: object) -> None:
    _end_quietly_on_closed_pipe()
    print(result)


def _run(command: Literal["search", "train"], launch: Launch, arguments: Arguments) -> None:
    from hpcnas.engine.progress import Display
    from hpcnas.workflow.entry import start_run

    start_run(command, arguments, launch.pool, launch.time, Display())


def _describe(_: Launch, arguments: Arguments) -> None:
    from hpcnas import data
    from hpcnas.architecture import Task, parse
    from hpcnas.architecture.table import layer_table

    settings = validate(import_user_code(arguments))
    task = Task(*data.peek(settings.data, settings.data_options()))
    _print(layer_table(parse(str(settings.architecture)), task))


def _plan(launch: Launch, arguments: Arguments) -> None:
    from hpcnas.config.resolving import with_default_budget
    from hpcnas.workflow.preview import preview

    gpu = arguments.pop("gpu", None)
    settings = with_default_budget(validate(import_user_code(arguments)).with_preset())
    _print(preview(settings, gpu, launch.time))


def _data(_: Launch, arguments: Arguments) -> None:
    from hpcnas.workflow.loading import fetch_and_summarise

    _print(fetch_and_summarise(validate(arguments)))


def _doctor(launch: Launch, arguments: Arguments) -> None:
    from hpcnas.cluster.doctor import examine
    from hpcnas.cluster.local import LocalPool
    from hpcnas.config.resolving import RESULTS

    settings = validate(arguments)
    pool = launch.pool or LocalPool(launch.time, settings.workers)
    examine(pool, settings.device, Path(settings.out or RESULTS))


def _status(_: Launch, arguments: Arguments) -> None:
    from hpcnas.runs.run import Run
    from hpcnas.runs.summary import summarise

    _print(summarise(Run(arguments["folder"])))


def _report(_: Launch, arguments: Arguments) -> None:
    from hpcnas.report import write_report

    import_user_code(arguments)
    _print(write_report(arguments["folders"], arguments.get("out")))


def _predict(_: Launch, arguments: Arguments) -> None:
    from hpcnas.model import load
    from hpcnas.model.predictions_csv import print_predictions

    import_user_code(arguments)
    _end_quietly_on_closed_pipe()
    model = load(arguments["folder"])
    print_predictions(model, arguments["images"], arguments.get("probabilities", False))


def _evaluate(_: Launch, arguments: Arguments) -> None:
    from hpcnas.workflow.evaluating import evaluate

    import_user_code(arguments)
    _print(evaluate(arguments["folder"], arguments["data"], arguments.get("out")))


def _export(_: Launch, arguments: Arguments) -> None:
    from hpcnas.model import load

    import_user_code(arguments)
    load(arguments["folder"]).export_onnx(arguments["onnx"])
    _print(arguments["onnx"])


_ARCHITECTURE = {"architecture": {"metavar": "ARCH", "help": "as in 'conv(32,k=3) maxpool(2) dense(128)'"}}
_FOLDER = {"folder": {"metavar": "DIR", "type": Path, "help": "a run's folder"}}
_MODEL = {"folder": {"metavar": "DIR", "type": Path, "help": "a run's folder, or its best/ or ensemble/"}}

COMMANDS = {
    "search": Command(
        "find and train the best network for some images", partial(_run, "search"), {}, SEARCH_SETTINGS
    ),
    "train": Command(
        "train one given network, or fine-tune a saved model",
        partial(_run, "train"),
        {
            "architecture": {
                "metavar": "ARCH|DIR",
                "help": "an architecture's text, or a saved model's folder",
            }
        },
        TRAIN_SETTINGS,
    ),
    "plan": Command(
        "say what an allocation would buy, without training anything fully",
        _plan,
        {"--gpu": {"metavar": "NAME", "help": "estimate for this kind of GPU, such as h100, a100 or v100"}},
        tuple(name for name in SEARCH_SETTINGS if name not in ("out", "warm_start")),
    ),
    "describe": Command(
        "list a network's shapes, parameters and FLOPs", _describe, _ARCHITECTURE, (*DATA_SETTINGS, "blocks")
    ),
    "data": Command(
        "fetch or decode a data set once, and summarise it",
        _data,
        {"data": {"metavar": "DATA", "help": "a data set's name or path"}},
        DATA_SETTINGS[1:],
    ),
    "doctor": Command(
        "under the launcher: check the ranks, devices, memory and shared folders",
        _doctor,
        {"--out": {"metavar": "FOLDER", "help": "where your runs will go (default results)"}},
        ("device", "workers", "out"),
    ),
    "status": Command("show how far a run has come", _status, _FOLDER),
    "report": Command(
        "write a run's report.html and figures, or compare several runs",
        _report,
        {
            "folders": {"metavar": "DIR", "type": Path, "nargs": "+", "help": "one or more runs' folders"},
            "--out": {
                "metavar": "DIR",
                "type": Path,
                "help": "by default the run's own, or for several ./comparison",
            },
        },
        ("blocks",),
    ),
    "predict": Command(
        "classify images, and print a CSV of file, label and confidence",
        _predict,
        _MODEL
        | {
            "images": {"metavar": "IMAGES", "nargs": "+", "help": "image files, or folders of them"},
            "--probabilities": {"action": "store_true", "help": "add a column p_CLASS for each class"},
        },
        ("blocks",),
    ),
    "evaluate": Command(
        "score a saved model on labelled images, with intervals",
        _evaluate,
        _MODEL
        | {
            "data": {"metavar": "DATA", "help": "a data set's name or path; its test split, if it has one"},
            "--out": {
                "metavar": "FOLDER",
                "type": Path,
                "help": "for the two CSV files (default evaluation/MODEL/DATA)",
            },
        },
        ("blocks",),
    ),
    "export": Command(
        "write the trained network as one ONNX file",
        _export,
        _MODEL | {"--onnx": {"metavar": "FILE", "required": True, "help": "as in model.onnx"}},
        ("blocks",),
    ),
}
