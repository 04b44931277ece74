"""Shows progress: a line for each result and, in a terminal, a bar beneath them."""

import sys
from dataclasses import replace

from tqdm import tqdm

from hpcnas.cluster.protocol import Key
from hpcnas.csv_text import printable
from hpcnas.durations import format_duration
from hpcnas.runs.events import Trial

_QUIET_S = 60.0  # the longest that a batch log goes without a line while networks are in training


class Display:
    def __init__(self, quiet: bool = False) -> None:
        self.progress: dict[Key, float] = {}  # of the trials that are running
        self._quiet = quiet
        self._bar: tqdm | None = None
        self._seconds = self._trials = self._last_line_s = 0.0
        self._finished = 0
        self._best = 0, 0.0  # rung, fitness

    def say(self, line: str) -> None:
        if not self._quiet:
            tqdm.write(printable(line))
            sys.stdout.flush()

    def begin(
        self, stage: str, seconds: float | None = None, trials: int | None = None, finished: int = 0
    ) -> None:
        """The bar is full at `seconds` on the run's clock or after that many trials, whichever is first."""
        self.close()
        self._best = 0, 0.0
        self._seconds, self._trials, self._finished = seconds or 0, trials or 0, finished
        layout = "{desc} {percentage:3.0f}%|{bar}|{postfix}"
        self._bar = tqdm(desc=stage, total=1, bar_format=layout, leave=False, disable=self._quiet or None)

    def update(self, now: float, trials: list[Trial]) -> None:
        """Prints the trials that have just finished, and moves the bar."""
        for trial in trials:
            self.progress.pop(Key(trial.purpose, trial.trial), None)
            if trial.purpose in ("search", "final"):
                self._finished += not trial.rung
                self._best = max(self._best, (trial.rung, trial.score))
                self._log(now, _line(trial))
            elif trial.purpose == "pretrained" and trial.rung:  # on a sample, only the best is told of
                self._log(now, _line(replace(trial, rung=0)))
        if self.progress and now - self._last_line_s > _QUIET_S:
            self._log(
                now, f"{len(self.progress)} in training, the slowest {min(self.progress.values()):.0%} done"
            )
        if self._bar is not None and not self._bar.disable:
            by_trials = (self._finished + sum(self.progress.values())) / self._trials if self._trials else 0
            self._bar.n = min(1, max(by_trials, now / self._seconds if self._seconds else 0))
            self._bar.set_postfix_str(
                format_duration(now) + (f", best {self._best[1]:.2%}" if self._best[1] else "")
            )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _log(self, now: float, line: str) -> None:
        self._last_line_s = now
        self.say(f"[{format_duration(now):>5}] {line}")


def _line(trial: Trial) -> str:
    name = f"{'final' if trial.purpose == 'final' else 'trial'} {trial.trial:<3}"
    if trial.status != "ok":
        return f"{name} {trial.status}  {trial.architecture}  ({trial.message})"
    score = "trained" if trial.fitness is None else f"{trial.fitness:7.2%}"
    longer = f"  (trial {trial.continues}, now {trial.epochs:.2f} epochs)" if trial.rung else ""
    return f"{name} {score}  {trial.architecture}{longer}"
