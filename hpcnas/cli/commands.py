"""The commands. Each imports what it needs when it runs, so that the quick ones stay quick."""

import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hpcnas.search.settings import DATA_SETTINGS, SEARCH_SETTINGS, TRAIN_SETTINGS, validate

if TYPE_CHECKING:
    from hpcnas.cluster.protocol import Pool

Arguments = dict[str, Any]


class Launch(NamedTuple):
    pool: "Pool | None"  # the other ranks, under a launcher
    time: float


class Command(NamedTuple):
    about: str
    run: Callable[[Launch, Arguments], None]
    own: dict[str, dict[str, Any]]  # its own arguments, as for argparse's add_argument
    settings: tuple[str, ...] = ()


def _run(command: str, launch: Launch, arguments: Arguments) -> None:
    from hpcnas.search.display import Display
    from hpcnas.search.entry import start_run

    start_run(command, arguments, launch.pool, launch.time, Display())


def _describe(_: Launch, arguments: Arguments) -> None:
    from hpcnas import data
    from hpcnas.architecture import Task, parse
    from hpcnas.architecture.table import layer_table

    settings = validate(arguments)
    task = Task(*data.peek(settings.data, settings.data_options()))
    print(layer_table(parse(str(settings.architecture)), task))


def _data(_: Launch, arguments: Arguments) -> None:
    from hpcnas import data

    settings = validate(arguments)
    print(data.summarise(data.prepare(settings.data, settings.data_options())))


def _doctor(launch: Launch, arguments: Arguments) -> None:
    from hpcnas.cluster.doctor import examine
    from hpcnas.cluster.local import LocalPool

    settings = validate(arguments)
    examine(launch.pool or LocalPool(launch.time, settings.workers), settings.device)


def _status(_: Launch, arguments: Arguments) -> None:
    from hpcnas.runs.folder import Run
    from hpcnas.runs.summary import summarise

    print(summarise(Run(arguments["folder"])))


def _report(_: Launch, arguments: Arguments) -> None:
    from hpcnas.report import write_report

    print(write_report(arguments["folders"], arguments.get("out")))


def _predict(_: Launch, arguments: Arguments) -> None:
    from hpcnas.model import load
    from hpcnas.model.predictions_csv import print_predictions

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # ends quietly under `| head`
    print_predictions(load(arguments["folder"]).predict_files(arguments["images"]))


def _export(_: Launch, arguments: Arguments) -> None:
    from hpcnas.model import load

    load(arguments["folder"]).export_onnx(arguments["onnx"])
    print(arguments["onnx"])


_ARCHITECTURE = {"architecture": {"metavar": "ARCH", "help": "as in 'conv(32,k=3) maxpool(2) dense(128)'"}}
_FOLDER = {"folder": {"metavar": "DIR", "type": Path, "help": "a run's folder"}}
_MODEL = {"folder": {"metavar": "DIR", "type": Path, "help": "a run's folder, or its best/"}}

COMMANDS = {
    "search": Command(
        "find and train the best network for some images", partial(_run, "search"), {}, SEARCH_SETTINGS
    ),
    "train": Command("train one given network", partial(_run, "train"), _ARCHITECTURE, TRAIN_SETTINGS),
    "describe": Command(
        "list a network's shapes, parameters and FLOPs", _describe, _ARCHITECTURE, DATA_SETTINGS
    ),
    "data": Command(
        "fetch or decode a data set once, and summarise it",
        _data,
        {"data": {"metavar": "DATA", "help": "a data set's name or path"}},
        DATA_SETTINGS[1:],
    ),
    "doctor": Command(
        "under the launcher: check the ranks, hosts and devices", _doctor, {}, ("device", "workers")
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
    ),
    "predict": Command(
        "classify images, and print a CSV of file, label and confidence",
        _predict,
        _MODEL | {"images": {"metavar": "IMAGES", "nargs": "+", "help": "image files, or folders of them"}},
    ),
    "export": Command(
        "write the trained network as one ONNX file",
        _export,
        _MODEL | {"--onnx": {"metavar": "FILE", "required": True, "help": "as in model.onnx"}},
    ),
}
