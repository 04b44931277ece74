"""Decides, from the backbones' measured speed and first scores, how they spend the time that is left."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from hpcnas.architecture import Architecture, Learning, Shape
from hpcnas.architecture.blocks.backbone import Backbone
from hpcnas.planning.inputs import Measurements
from hpcnas.planning.policy import Policy
from hpcnas.planning.regularisation import FLIP, shifts
from hpcnas.pretrained.jobs import MOST_VALIDATED
from hpcnas.pretrained.space import BackboneSpace, network, parts_of
from hpcnas.runs.ranking import CLEARLY
from hpcnas.training.metric_names import Precision

Network = tuple[str, str]  # a backbone's name, and an architecture's text


@dataclass(frozen=True)
class RacePolicy:
    """The constants of the race. As in `Policy`, each says where it comes from."""

    screening_share: float = 0.05  # of the time; measured: 200 images show a backbone that suits them
    least_screened: int = 64  # images; a guess
    most_screened: int = MOST_VALIDATED
    screened_without_clock: int = 500  # a guess
    suitable: float = 0.5  # of the way from guessing to no error; measured: Omniglot 0.47, CIFAR 0.6
    least_not_alone: float = 0.2  # of screened images, that have another of their class; a guess
    wide_lead: float = 2  # in odds, that a backbone needs without the benefit of the doubt; a guess
    epochs_to_compare: float = 0.5  # after fewer, a new network still has most of its gain to come; a guess
    learning_exponent: float = 0.15  # errors fall with this power of the images; a guess
    most_frozen: int = 50_000  # training images, whose features a head holds in memory
    slice_s: float = 6.0  # a guess: the most that a kill loses, and that a worker waits for the others
    slack: float = 0.95  # measured: higher resolutions take less time a FLOP, and late slices are left out
    overrun: float = 1.25  # times its planned time that a frozen network may take from fine-tuning; a guess
    heads_s: float = 12.0  # measured: to rank the heads on one core, and to fit and save the best
    many_images: int = 10_000  # from here on, fine-tuning gains more than a stronger frozen backbone; a guess
    side_share: float = 0.1  # of the time, for a frozen network that is not expected to win; a guess
    batch: int = 64  # of fine-tuning; a guess
    usual_epochs: float = 10  # of fine-tuning on `usual_images`; a guess
    usual_images: int = 3000
    least_epochs: float = 3  # before a higher resolution is worth its time; a guess
    spare_epochs: float = 3  # times the wanted ones that a quick training may take; a guess
    worthwhile_images: int = 10_000  # that a ResNet must train on, to beat its frozen form; a guess
    trials_share: float = 0.3  # of fine-tuning's time, for comparing ways to fine-tune; a guess
    trial_steps: int = 1000  # or `least_epochs`; a guess: trials of 200 took 40% of the time, and tied
    losers_share: float = 0.25  # of a final round's trainings, if there are four or more; a guess
    most_seeds: int = 3  # of a fine-tuning, for an ensemble
    leftover_share: float = 0.25  # of the time; if frozen networks leave more, new ones get it; a guess

    def tries_fourier(self, images: int) -> bool:
        """Says whether a head on Fourier features is tried on this many training images."""
        return images < self.many_images


class Screened(NamedTuple):
    """What a backbone has shown on a sample of the images."""

    space: BackboneSpace
    score: float
    suits: bool  # whether its last stage knows much about the images
    images: int
    precision: Precision
    flop_s: float  # one device's seconds for each FLOP


class Split(NamedTuple):
    """How the time is split between frozen and fine-tuned networks."""

    frozen: list[Network]
    frozen_s: float
    tuned: list[Network]


@dataclass(frozen=True)
class Planner:
    screened: list[Screened]
    train: int  # images, as are the next
    held_out: int
    devices: int
    group_speed: float  # of one full training, in devices
    found: Measurements
    prediction_cost_matters: bool = False
    policy: RacePolicy = RacePolicy()

    def plan(self, seconds: float, with_frozen: bool = True) -> Split:
        """Plans this many seconds, which may be infinite."""
        strongest = self.contenders()
        if math.isinf(seconds):  # nothing then limits the cost, so only the least is fine-tuned
            leader, cheapest = strongest[0], strongest[-1]
            whole = leader.space.name, str(leader.space.features(leader.space.sizes[-1]))
            return Split([whole], seconds, self._tuned([cheapest], 0, must=True)[:1])
        # A transformer's frozen features are so good that, on few images, they come before fine-tuning.
        is_few, left_s = self.train < self.policy.many_images, seconds
        frozen: list[Network] = []
        for own in strongest if with_frozen else ():
            comes_first = own.space.is_transformer and is_few and not frozen
            allowed_s = (
                left_s
                if comes_first or not self._tuned(strongest, left_s)
                else self.policy.side_share * left_s
            )
            if size := self._frozen_size(own, allowed_s, on_a_part=comes_first):
                frozen.append((own.space.name, str(own.space.features(size))))
                left_s = max(left_s - self.frozen_s(own, size), 0)
        tuned = self._tuned(strongest, (1 - self.policy.trials_share) * left_s)
        if not self.trial_s(tuned, left_s):
            tuned = self._tuned(strongest, left_s) or self._tuned(self._by_cost(), left_s)
        if with_frozen and not (frozen or tuned):  # as many training images as the time allows, if any
            own = self._by_cost()[-1]
            if size := self._frozen_size(own, seconds, on_a_part=True):
                frozen.append((own.space.name, str(own.space.features(size))))
        frozen_s = min(self.policy.overrun * (seconds - left_s), seconds) if tuned else seconds
        return Split(frozen, frozen_s, tuned)

    def contenders(self) -> list[Screened]:
        """Lists the backbones that are not clearly behind, the costliest and so the most promising first."""
        best, *_ = sorted(self.screened, key=lambda own: -own.score)

        def is_behind(own: Screened) -> bool:
            # A slower backbone has had fewer images, and would have made fewer errors with as many.
            error = (1 - own.score) * min(own.images / best.images, 1) ** self.policy.learning_exponent
            variance = own.precision.variance(own.score) + best.precision.variance(best.score)
            return best.score - (1 - error) > CLEARLY * math.sqrt(variance)

        return [own for own in self._by_cost() if not is_behind(own)]

    def wanted_s(self) -> float:
        """Estimates the time that the leader could put to good use."""
        leader = self.contenders()[0]
        size = leader.space.sizes[-1]
        block, _ = leader.space.tunings(size)[0]
        epochs = self.policy.spare_epochs * self.wanted_epochs()
        tuning_s = epochs * self.train * self._training_s(leader, size, block) / self.group_speed
        return self.frozen_s(leader, size) + tuning_s / (1 - self.policy.trials_share)

    def wanted_epochs(self) -> float:
        policy = self.policy
        epochs = policy.usual_epochs * math.sqrt(policy.usual_images / self.train)
        return min(max(epochs, policy.least_epochs), policy.spare_epochs * policy.usual_epochs)

    def image_s(self, own: Screened, size: Shape) -> float:
        """Estimates one device's time for the features of one image."""
        return own.flop_s * own.space.block.flops(self._shape(own, size))

    def frozen_s(self, own: Screened, size: Shape, most_images: int | None = None) -> float:
        """Estimates the time for a frozen network, whose head is fitted to at most so many images."""
        images = min(self.train, most_images or self.policy.most_frozen) + self.held_out
        return self.policy.slack * images * self.image_s(own, size) / self.devices + self.heads_s

    @property
    def heads_s(self) -> float:
        """Estimates the time to rank and fit the heads. That on Fourier features grows with the images."""
        has_fourier = self.policy.tries_fourier(self.train)
        return self.policy.heads_s * max(has_fourier * self.train / MOST_VALIDATED, 1)

    def trial_s(self, tuned: list[Network], seconds: float) -> float:
        """Returns the time for a trial of each way to fine-tune, or 0 if that would be too short."""
        if len(tuned) < 2 or math.isinf(seconds):
            return 0
        each_s = self.policy.trials_share * seconds / math.ceil(len(tuned) / self.devices)
        slowest_s = max(self._training_s(self.named(name), *parts_of(text)) for name, text in tuned)
        images = min(self.policy.trial_steps * self.policy.batch, self.policy.least_epochs * self.train)
        return each_s if each_s >= images * slowest_s else 0

    def named(self, name: str) -> Screened:
        return next(own for own in self.screened if own.space.name == name)

    def _frozen_size(self, own: Screened, seconds: float, on_a_part: bool) -> Shape | None:
        """Returns the highest resolution that the time allows, if need be `on_a_part` of the images."""
        sizes, part = own.space.sizes, self.policy.screened_without_clock
        if size := _largest(sizes, lambda size: self.frozen_s(own, size) <= seconds):
            return size
        return sizes[0] if on_a_part and self.frozen_s(own, sizes[0], part) <= seconds else None

    def _tuned(self, backbones: list[Screened], seconds: float, must: bool = False) -> list[Network]:
        """Gives each way to fine-tune the highest resolution at which it gets its epochs."""
        wanted, planned = self.wanted_epochs(), []
        for own in backbones:
            # A transformer must get further, to beat its own frozen features.
            least = (
                wanted
                if own.space.is_transformer
                else min(wanted, self.policy.worthwhile_images / self.train)
            )
            sizes = own.space.sizes
            for way in zip(*map(own.space.tunings, sizes), strict=True):
                options = [
                    (self._epochs(own, size, block, seconds), size, block, learning)
                    for size, (block, learning) in zip(sizes, way, strict=True)
                    if own.space.fits(network(size, block))
                ]
                ample = [option for option in options if option[0] >= wanted]
                for epochs, size, block, learning in ample[-1:] or options[:1]:
                    if must or epochs >= least:
                        augmented = self._augmented(own, learning, wanted if must else epochs)
                        planned.append((own.space.name, str(network(size, block, augmented))))
        return list(dict.fromkeys(planned))

    def _epochs(self, own: Screened, size: Shape, block: Backbone, seconds: float) -> float:
        training_s = seconds - self._views * self.held_out * self.image_s(own, size)
        return training_s * self.group_speed / (self.train * self._training_s(own, size, block))

    def _augmented(self, own: Screened, learning: Learning, epochs: float) -> Learning:
        """Adds flips if they are known to keep the labels, and shifts unless they are known not to."""
        shift = shifts(own.space.within.task, Policy())[1]
        shifted = (
            epochs >= self.policy.least_epochs
            and f"shift({shift})" in self.found.tolerated | self.found.undecided
        )
        flip, tta = 0.5 if FLIP in self.found.tolerated else None, 2 if self._views > 1 else None
        return replace(learning, flip=flip, shift=shift if shifted else None, tta=tta)

    @property
    def _views(self) -> int:
        """Counts the views of an image, the flipped one included, that a fine-tuned network averages."""
        return 2 if FLIP in self.found.tolerated and not self.prediction_cost_matters else 1

    def _training_s(self, own: Screened, size: Shape, block: Backbone) -> float:
        return own.flop_s * block.training_flops(self._shape(own, size))

    def _by_cost(self) -> list[Screened]:
        return sorted(self.screened, key=lambda own: -self.image_s(own, own.space.sizes[-1]))

    def _shape(self, own: Screened, size: Shape) -> Shape:
        return *size, own.space.within.task.shape[-1]


def screening_network(space: BackboneSpace) -> Architecture:
    """Returns the features at half the highest resolution, or at the images' own if that is less."""
    most = min(math.prod(space.sizes[-1]) / 4, math.prod(space.within.task.shape[:2]))
    return space.features(_largest(space.sizes, lambda size: math.prod(size) <= most) or space.sizes[0])


def _largest(sizes: list[Shape], suits: Callable[[Shape], bool]) -> Shape | None:
    return next(filter(suits, reversed(sizes)), None)
