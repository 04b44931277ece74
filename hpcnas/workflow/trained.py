"""A run's full trainings as models: calibrated, combined into an ensemble, and saved."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save

from hpcnas.architecture import blocks, parse
from hpcnas.data import Dataset
from hpcnas.model import ensembling
from hpcnas.model.calibration import fit_temperature, with_temperature
from hpcnas.model.predictions import Predictions
from hpcnas.runs import saved_model
from hpcnas.runs.events import Trial
from hpcnas.runs.findings import Ensemble
from hpcnas.runs.model_card import Member, ModelCard, member_prefix
from hpcnas.runs.run import LiveRun
from hpcnas.training import kept_arrays, metrics
from hpcnas.training.recipes import Recipe

_MOST_CONTENDERS = 32  # for an ensemble


class Combination(NamedTuple):
    """An ensemble, with the temperature of each member that gives it its share and calibrates the whole."""

    ensemble: Ensemble
    members: list[Trial]
    temperatures: list[float]


def card_for(architecture: str, data: Dataset, recipe: Recipe) -> ModelCard:
    """Returns the card of a network that is trained on this data."""
    scaling, modules = data.scaling(recipe.standardise), blocks.modules_of(parse(architecture))
    return ModelCard(architecture, list(data.class_names), data.preprocessing, scaling, modules)


@dataclass(frozen=True)
class Trained:
    """Turns the weights and logits that workers left in the run's folder into models and predictions."""

    run: LiveRun
    data: Dataset
    recipe: Recipe

    def logits(self, final: Trial, split: kept_arrays.Kind) -> np.ndarray | None:
        """Returns a training's logits, if it left any. Validation images that it trained on give none."""
        if split == "val" and self._saw_val(final):
            return None
        test = self.run.history.finished("test").get(final.trial)
        if split == "test" and not (test and test.status == "ok"):  # a file would be of earlier weights
            return None
        return kept_arrays.read(self.run.weights_of(final.trial), split)

    def temperature(self, final: Trial) -> float | None:
        """Returns the temperature that calibrates a training, if it has validation images to tell."""
        logits = self.logits(final, "val")
        return None if logits is None else self._fit_temperature(logits, self._is_smoothed(final))

    def predictions(self, final: Trial) -> Predictions | None:
        """Returns a training's calibrated answers on the test images, if it was tested."""
        if (logits := self.logits(final, "test")) is None:
            return None
        data, probabilities = self.data, metrics.softmax(logits / (self.temperature(final) or 1))
        files, labels, groups = data.files(data.test), data.labels[data.test], data.groups[data.test]
        return Predictions(files, labels, probabilities, data.class_names, groups)

    def save(self, final: Trial, folder: str) -> None:
        """Saves a training as a model, calibrated if it can be."""
        card, file = card_for(final.architecture, self.data, self.recipe), self.run.weights_of(final.trial)
        if temperature := self.temperature(final):
            card, content = (
                replace(card, temperature=temperature),
                save(with_temperature(load_file(file), temperature)),
            )
        else:
            content = file.read_bytes()
        self._write(folder, card, content, self._saw_val(final))

    def combine(self, best_first: list[Trial]) -> Combination | None:
        """Chooses an ensemble on the validation images, if there are several trainings to choose from."""
        found = ((final, self.logits(final, "val")) for final in best_first[:_MOST_CONTENDERS])
        usable = [(final, logits) for final, logits in found if logits is not None]
        if len(usable) < 2:
            return None
        labels, metric = self.data.labels[self.data.val], self.recipe.metric
        temperatures = [self._fit_temperature(logits, self._is_smoothed(final)) for final, logits in usable]
        calibrated = np.stack([logits / own for (_, logits), own in zip(usable, temperatures, strict=True)])
        shares = ensembling.select(
            calibrated[:, self._held_out], labels[self._held_out], metric != "accuracy"
        )
        chosen = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        together = np.tensordot(shares, calibrated, 1)
        overall = self._fit_temperature(together, smoothed=False)  # its members are calibrated
        ensemble = Ensemble(
            members=tuple(usable[place][0].trial for place in chosen),
            shares=tuple(shares[chosen].tolist()),
            fitness=metrics.score(metric, labels, together),
            accuracy=metrics.score("accuracy", labels, together),
        )
        final_temperatures = [temperatures[place] * overall / shares[place] / len(chosen) for place in chosen]
        return Combination(
            ensemble, [usable[place][0] for place in chosen], [*map(float, final_temperatures)]
        )

    def save_ensemble(self, combination: Combination) -> None:
        """Saves all the members as one model, in `ensemble/`."""
        weights: dict[str, np.ndarray] = {}
        modules: dict[str, str] = {}
        members = []
        for number, (final, temperature) in enumerate(
            zip(combination.members, combination.temperatures, strict=True)
        ):
            own = with_temperature(load_file(self.run.weights_of(final.trial)), temperature)
            weights |= {member_prefix(number) + name: array for name, array in own.items()}
            members.append(Member(final.architecture, temperature))
            card = card_for(final.architecture, self.data, self.recipe)
            modules |= card.blocks
        text = " + ".join(member.architecture for member in members)
        card = replace(card, architecture=text, blocks=modules, members=tuple(members))
        self._write(saved_model.ENSEMBLE, card, save(weights), saw_val=False)

    def tested(self, combination: Combination) -> Ensemble:
        """Returns the ensemble with its test scores, if all its members were tested."""
        total = np.zeros((len(self.data.test), len(self.data.class_names)))
        for final, temperature in zip(combination.members, combination.temperatures, strict=True):
            if (logits := self.logits(final, "test")) is None:
                return combination.ensemble
            total += logits / temperature
        labels, mean = self.data.labels[self.data.test], total / len(combination.members)
        return replace(
            combination.ensemble,
            test_fitness=metrics.score(self.recipe.metric, labels, mean),
            test_accuracy=metrics.score("accuracy", labels, mean),
        )

    @property
    def _held_out(self) -> np.ndarray:
        """A mask of the validation images that have no copy in training, or of all if each has one."""
        clean = ~np.isin(self.data.val, self.data.leaked_val)
        return clean if clean.any() else ~clean

    def _fit_temperature(self, logits: np.ndarray, smoothed: bool) -> float:
        held_out = self._held_out
        labels = self.data.labels[self.data.val[held_out]]
        return fit_temperature(logits[held_out], labels, smoothed)

    def _is_smoothed(self, final: Trial) -> bool:
        """Says whether it had label smoothing. A head on frozen features has none."""
        return self.recipe.smoothing > 0 and not final.is_fitted_head

    def _saw_val(self, final: Trial) -> bool:
        return final.folds > 1 or (self.recipe.train_on_val and final.role == "trained")

    def _write(self, folder: str, card: ModelCard, weights: bytes, saw_val: bool) -> None:
        data = self.data
        trained_on = data.record_of_training(np.union1d(data.train, data.val) if saw_val else data.train)
        # A record that lacks the images of the model that was fine-tuned would vouch for them as unseen.
        is_whole = data.options.trained_on or not self.run.info.settings.get("model")
        files = saved_model.files(card, weights, trained_on if is_whole else None)
        self.run.write({f"{folder}/{name}": content for name, content in files.items()}, as_a_set=True)
