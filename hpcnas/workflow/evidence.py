"""Works out what a paper needs, once the winner is saved and tested: metrics, a paired test and latencies."""

import importlib
from collections.abc import Callable
from functools import partial

from hpcnas.architecture import Task, parse
from hpcnas.model import latency, load
from hpcnas.model.metrics import measure, scores_csv
from hpcnas.runs import tables
from hpcnas.runs.events import Trial
from hpcnas.runs.findings import PairedTest
from hpcnas.runs.run import IMAGES_PAGE, TEST_METRICS, TEST_PREDICTIONS
from hpcnas.spaces import Limits, Space
from hpcnas.training import kept_arrays
from hpcnas.workflow.opening import OpenRun
from hpcnas.workflow.trained import Trained

_MOST_TIMED = 32  # candidates along the front


def prepare_evidence(opened: OpenRun, limits: Limits = Limits()) -> None:  # noqa: B008
    """Has rank 0 do the slow parts of a run's end beforehand, while it waits for the full trainings."""
    chores = opened.coordinator.chores
    if not opened.setup.trainer:
        chores += [
            partial(importlib.import_module, name) for name in ("sklearn.metrics", "hpcnas.report.one_run")
        ]
    chores.append(partial(time_front, opened, limits))


def write_test_files(trained: Trained, winner: Trial) -> None:
    """Writes the winner's test predictions, its metrics and images.html, or removes an earlier winner's."""
    from hpcnas.report.images import images_page

    run = trained.run
    if (predictions := trained.predictions(winner)) is None:
        run.remove([TEST_PREDICTIONS, TEST_METRICS, IMAGES_PAGE])
        return
    run.write(
        {TEST_PREDICTIONS: predictions.to_csv(), TEST_METRICS: scores_csv(measure(predictions))},
        as_a_set=True,
    )
    examples = kept_arrays.read(run.weights_of(winner.trial), "examples")
    scaling = trained.data.scaling(trained.recipe.standardise)
    run.write(
        {IMAGES_PAGE: images_page(run.path.resolve().name, trained.data, predictions, examples, scaling)}
    )


def paired_test(trained: Trained, winner: Trial, baseline: Trial) -> PairedTest | None:
    """Compares the winner with a baseline on the same test images, if both have answered them."""
    ours, theirs = trained.predictions(winner), trained.predictions(baseline)
    if ours is None or theirs is None or winner.trial == baseline.trial:
        return None
    from hpcnas.model.resampling import compare

    tests = trained.run.history.finished("test")
    lead = tests[winner.trial].score - tests[baseline.trial].score
    difference = compare(ours, theirs, trained.recipe.metric)
    return PairedTest(winner=winner.trial, baseline=baseline.trial, lead=lead, **difference._asdict())


def time_saved(trained: Trained, folder: str, say: Callable[[str], None]) -> float | None:
    """Measures a saved model's latency. That needs the onnx extra, and a run can do without."""
    if not latency.can_measure():
        return None
    try:
        return load(trained.run.path / folder).latency()
    except Exception as error:  # a block of the user's own may have no ONNX form, or a faulty one
        say(f"The latency of {folder}/ was not measured: {error}")
        return None


def time_front(opened: OpenRun, limits: Limits) -> dict[str, float]:
    """Returns the latency of candidates along the Pareto front, if the search has a timer for them."""
    if not limits.timer:
        return {}
    space, is_pareto = Space(Task.of(opened.data), limits), opened.info.settings["pareto"]
    history = opened.coordinator.run.history
    front = tables.pareto_front(history, lambda trial: space.size(parse(trial.architecture)), is_pareto)
    timed = front[:: -1 - len(front) // _MOST_TIMED]
    return {trial.architecture: limits.timer.measure(parse(trial.architecture)) for trial in timed}
