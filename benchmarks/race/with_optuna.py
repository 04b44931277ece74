"""Optuna's TPE with Hyperband over chain CNNs, a process a core; then the winner is trained on all cores."""

import multiprocessing
import time
from pathlib import Path

import optuna
import torch
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from benchmarks.race.cell import Cell, Result, answer
from benchmarks.race.clock import Progress
from benchmarks.race.torch_training import ADAMW, MUON, Learner, load_split, peak_flops
from hpcnas.architecture import Architecture, Learning, Task, blocks, parse
from hpcnas.cluster.devices import own_cores

SEARCH_SHARE = 0.7
TRIAL_SHARE = 0.07  # of the budget, at most, so that no slow network takes a core's whole search
LEAST_EPOCHS = 1 / 8  # a network that could not get this far in a trial is not tried
FILTERS = (8, 16, 24, 32, 48, 64, 96, 128)
UNITS = (32, 64, 128, 256, 512)
RUNGS, LAST_RUNG = (1, 3), 9  # in ninths of a trial
RUNG_IMAGES = 1000
STUDY = "race"


class TooLargeError(Exception):
    """Fails a trial at once. TPE ignores failed trials, so they do not use up its random start."""


def suggest(trial: optuna.Trial, task: Task, usual_lr: float, flip: bool) -> Architecture:
    def width(name: str, choices: tuple[int, ...]) -> int:
        return choices[trial.suggest_int(name, 0, len(choices) - 1)]  # an index lets TPE see the order

    chain: list[blocks.Block] = []
    shape = task.shape
    for place in range(trial.suggest_int("convolutions", 1, 5)):
        size = trial.suggest_categorical(f"kernel{place}", (3, 5))
        pool = trial.suggest_categorical(f"pool{place}", (1, 2)) if min(shape[:2]) >= 4 else 1
        chain.append(blocks.ConvBn(width(f"filters{place}", FILTERS), size, pool=pool))
        shape = chain[-1].output(shape)
    chain += [
        blocks.Dense(width(f"units{place}", UNITS)) for place in range(trial.suggest_int("dense", 0, 2))
    ]
    lr = trial.suggest_float("lr", usual_lr / 3, usual_lr * 3, log=True)
    return Architecture(tuple(chain), Learning(lr=float(f"{lr:.2g}"), flip=0.5 if flip else None))


class Search:
    def __init__(self, cell: Cell) -> None:
        self.cell, self.data = cell, cell.dataset()
        self.task = Task.of(self.data)
        self.recipe = MUON if cell.tool == "optuna-muon" else ADAMW
        self.train, self.val = load_split(self.data, self.data.train), load_split(self.data, self.data.val)
        self.deadline, self.trial_s = cell.time_at(SEARCH_SHARE), TRIAL_SHARE * cell.budget_s

    def storage(self) -> JournalStorage:
        return JournalStorage(JournalFileBackend(str(Path(self.cell.folder, "study.jsonl"))))

    def run(self, cores: int) -> optuna.Study:
        study = optuna.create_study(storage=self.storage(), study_name=STUDY, direction="maximize")
        # Forked, the workers share the imports and the images.
        fork = multiprocessing.get_context("fork")
        workers = [fork.Process(target=self.work, args=(self.cell.seed * cores + n,)) for n in range(cores)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join(max(0, self.deadline - time.time()))
            if worker.exitcode:
                raise RuntimeError("a worker failed, so the search did not have all its cores")
        for worker in workers:
            worker.kill()
            worker.join()
        return study

    def work(self, seed: int) -> None:
        torch.set_num_threads(1)
        torch.manual_seed(seed)
        # Hyperband's brackets each have a random start of their own, so the usual 10 would leave TPE idle.
        sampler = optuna.samplers.TPESampler(n_startup_trials=4, constant_liar=True, seed=seed)
        pruner = optuna.pruners.HyperbandPruner(RUNGS[0], LAST_RUNG, reduction_factor=3)
        study = optuna.load_study(study_name=STUDY, storage=self.storage(), sampler=sampler, pruner=pruner)
        # A training step is about three forward passes.
        max_flops = peak_flops() * self.trial_s / (3 * LEAST_EPOCHS * len(self.train.y))
        study.optimize(
            lambda trial: self.score(trial, max_flops),
            timeout=self.deadline - self.trial_s / 4 - time.time(),  # a later trial would be too short to win
            catch=TooLargeError,
        )

    def score(self, trial: optuna.Trial, max_flops: float) -> float:
        architecture = suggest(trial, self.task, self.recipe.lr, self.cell.flip)
        cost = architecture.cost(self.task)
        if cost.flops > max_flops or cost.params > (self.cell.max_params or cost.params):
            raise TooLargeError
        trial.set_user_attr("architecture", str(architecture))
        until = min(time.time() + self.trial_s, self.deadline - self.trial_s / 20)
        steps = self.recipe.steps(1, len(self.train.y))
        learner, rungs = Learner.of(architecture, self.task, self.recipe), list(RUNGS)
        for share in learner.train(self.train, Progress(until, self.recipe.batch, len(self.val.y), steps)):
            if rungs and share * LAST_RUNG >= rungs[0]:
                trial.report(learner.accuracy(self.val, RUNG_IMAGES), rungs.pop(0))
                if trial.should_prune():
                    raise optuna.TrialPruned
        return learner.accuracy(self.val)


def race(cell: Cell) -> Result:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    torch.optim.Adam([torch.empty(1)])  # the first optimiser imports a great deal: once, before the fork
    search, cores = Search(cell), len(own_cores())
    study = search.run(cores)
    winner = parse(study.best_trial.user_attrs["architecture"])

    torch.set_num_threads(cores)
    torch.manual_seed(cell.seed)
    learner, test = Learner.of(winner, search.task, search.recipe), load_split(search.data, search.data.test)
    progress = Progress(cell.deadline, search.recipe.batch, len(search.val.y) + len(test.y))
    for _ in learner.train(search.train, progress):
        pass
    return {
        "trials": len(study.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.PRUNED))),
        "val_accuracy": learner.accuracy(search.val),
        "test_accuracy": learner.accuracy(test),
        "params": winner.cost(search.task).params,
        "epochs": progress.step * search.recipe.batch / len(search.train.y),
        "architecture": str(winner),
    }


if __name__ == "__main__":
    answer(race)
