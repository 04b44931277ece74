"""The choice of a winner on validation images, its saved model, and only then the test images."""

from pathlib import Path

from hpcnas.architecture import parse
from hpcnas.cluster.protocol import Key
from hpcnas.data import Dataset
from hpcnas.errors import UserError
from hpcnas.runs import saved_model
from hpcnas.runs.folder import Run
from hpcnas.runs.history import Record, best_first
from hpcnas.runs.model_card import ModelCard
from hpcnas.search.coordinator import Coordinator
from hpcnas.search.opening import start_workers
from hpcnas.search.phase import Listed, Trial
from hpcnas.search.settings import Settings
from hpcnas.training.job import Job
from hpcnas.training.recipes import Recipe


def conclude(coordinator: Coordinator, data: Dataset, recipe: Recipe, settings: Settings) -> None:
    """The winner of an earlier budget competes too, so extending a run never makes its model worse."""
    run, history = coordinator.run, coordinator.run.history
    fresh = best_first(
        [each for each in history.succeeded("final") if run.weights_of(each["trial"]).exists()]
    )
    kept = [history.finished("final")[history.winner]] if history.winner is not None else []
    contenders = [each for each in fresh if each["role"] != "baseline" or _within_limits(each, settings)]
    contenders += kept if (run.path / "best" / saved_model.WEIGHTS).exists() else []
    if not contenders:
        last = [each for each in history.finished("final").values() if each not in fresh][-1:]
        reason = "".join(f"; the last was {each['status']}: {each['message']}" for each in last)
        raise UserError(f"no full training succeeded{reason}")
    winner = best_first(contenders)[0]

    def save(final: Record, folder: Path) -> None:
        card = ModelCard(
            final["architecture"],
            list(data.class_names),
            data.preprocessing,
            data.scaling(recipe.standardise),
        )
        saved_model.save(folder, card, run.weights_of(final["trial"]))

    if winner in fresh:
        save(winner, run.path / "best")
    tested = [each for each in fresh if each is winner or each["role"] == "trained"]
    tested += [each for each in fresh if each["role"] == "baseline"][:1]
    if settings.pareto:
        for final in {
            each["architecture"]: each for each in reversed(fresh) if each["role"] == "finalist"
        }.values():
            save(final, run.path / "front" / f"final-{final['trial']}")
            tested.append(final)
    _test(coordinator, recipe, {each["trial"]: run.weights_of(each["trial"]) for each in tested})
    coordinator.record("done", winner=winner["trial"])
    run.write_tables()
    run.prune()


def revisit(coordinator: Coordinator, data: Dataset, settings: Settings) -> Run:
    """For a finished run that gets no more budget. If its winner's test had failed, that is tried again."""
    run, history = coordinator.run, coordinator.run.history
    assert history.winner is not None
    more = "--time or --trials" if run.about["command"] == "search" else "--seeds"
    coordinator.display.say(
        f"{run.path} is finished already. To train more, raise {more} or choose another --out"
    )
    weights = run.path.resolve() / "best" / saved_model.WEIGHTS
    if history.winner not in (each["trial"] for each in history.succeeded("test")) and weights.exists():
        start_workers(coordinator, settings, data)
        _test(coordinator, settings.full_recipe(), {history.winner: weights})
    return run


def _within_limits(final: Record, settings: Settings) -> bool:
    sizes = final["params"], final["flops"], len(parse(final["architecture"]).layers) + 1
    limits = settings.max_params, settings.max_flops, settings.max_layers
    return all(size <= (limit or size) for size, limit in zip(sizes, limits, strict=True))


def _test(coordinator: Coordinator, recipe: Recipe, weights: dict[int, Path]) -> None:
    """`weights` has a file for the number of each full training."""
    history = coordinator.run.history
    trials = [
        Trial(
            Key("test", number),
            Job(history.finished("final")[number]["architecture"], recipe, weights=str(file)),
        )
        for number, file in weights.items()
    ]
    coordinator.carry_out(Listed(trials, {each["trial"]: each for each in history.succeeded("test")}))
    for test in (history.finished("test")[number] for number in weights):
        if test["status"] != "ok":
            coordinator.display.say(
                f"The test images could not be scored ({test['status']}): {test['message']}"
            )
