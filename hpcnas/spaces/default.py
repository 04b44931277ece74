"""The default space: every registered block that asks to be searched, a learning rate, a weight decay and
augmentation. The blocks themselves say how they mutate and where they may stand."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from random import Random

from hpcnas.architecture import Architecture, Learning, Task
from hpcnas.architecture.block import redraw
from hpcnas.architecture.blocks import BLOCKS, Block, Chain, Fold, Resize, Shared, user_blocks
from hpcnas.architecture.genes import nearest
from hpcnas.errors import InputError
from hpcnas.spaces.choices import Choices
from hpcnas.spaces.families import AnyDesign, all_families, starting_families
from hpcnas.spaces.rewrites import INTO_FAMILIES, REWRITES, Layers, Rewrite, family_of
from hpcnas.spaces.space import Limits, Prefix, Space
from hpcnas.spaces.stages import STARTING_DESIGNS, ResNetDesign, random_design, resizings, uses_strides

_MOST_FLAT_FEATURES = 4608
_LEARNING_MUTATIONS = 0.25  # of all mutations
_REWRITES = 0.25  # of the other mutations
_RESCALINGS = 4  # in fitting a rewritten network to its parent's FLOPs
_MOST_WIDENING = 2  # likewise: wider layers on small maps cost the optimiser more than their FLOPs show
_SAMPLES_WITH_USER_BLOCK = 0.5  # of all samples, if the user has blocks
_SAMPLES_OF_RESNETS = 0.4  # of the samples of plain stages
_SAMPLES_OF_OTHER_FAMILIES = 0.25  # of all samples
_FAMILY_SIZE = 0.6  # of the limit on FLOPs: measured, their FLOPs take longer than those of plain stages
_ROOM_TO_WIDEN = 5  # the usual limit is at least this many times the narrowest network
_FILLED = 0.6  # under a limit on parameters, a starting network with less of the largest's FLOPs comes later
_FORMS_TRIED = 16  # of a user's block or of a rewrite, in looking for one that fits a starting network


def usual_flops(task: Task) -> float:
    """Returns the limit on a candidate when no budget suggests another: 41 million for 32x32 images.

    It is higher where even the narrowest network comes near that, as with many channels or huge images.
    """
    by_area = 41e6 * max(math.prod(task.shape[:2]) / 1024, 0.1) ** 0.5 + 2 * 512 * task.classes
    return max(by_area, _ROOM_TO_WIDEN * least_flops(task))


def least_flops(task: Task) -> int:
    """Returns the FLOPs of the narrowest starting network."""
    narrowest = STARTING_DESIGNS[0]._replace(growth=1).layers(task.shape, min(Choices().filters))
    return Architecture(tuple(narrowest)).cost(task).flops


class DefaultSpace(Space):
    default_layers = 24
    sizable = True
    takes_choices = True

    def __init__(self, task: Task, limits: Limits = Limits()) -> None:  # noqa: B008
        super().__init__(task, limits._replace(flops=limits.flops or usual_flops(task)))
        self.choices = choices = limits.choices or Choices()
        self._resizings = resizings(task.shape, choices.resolution)
        self._shape = Chain(self._resizings[0]).output(task.shape)  # that designs are laid out for
        self._lists = choices._asdict() | {"stride": (1, 2) if uses_strides(self._shape) else (1,)}
        self._learning = {name: values for name in vars(Learning()) if (values := getattr(choices, name, ()))}
        self._kinds = [kind for _, kind in sorted(BLOCKS.items()) if kind.frequency]
        self._user_kinds = [kind for kind in user_blocks() if kind.frequency]
        self._widenings = lru_cache(1024, typed=True)(self._widen)
        self._canonical_layer = lru_cache(4096)(lambda layer: layer.canonical(self._lists))
        self._canonical_learning = lru_cache(4096)(self._round_learning)
        self._rescaled = lru_cache(1024)(self._rescale)
        self._cost = lru_cache(4096)(self.cost)
        forms = (form for kind in self._kinds for form in kind.variants(self._lists))
        self.vocabulary = tuple(
            dict.fromkeys(self._canonical_layer(form) for form in forms if not form.is_identity)
        )

    def starting_networks(self) -> list[Architecture]:
        """Widens each starting design to the limits. The other families come right after the first."""
        widest = [network for design in STARTING_DESIGNS if (network := self.widest(design))]
        most = max((self._cost(network).flops for network in widest if self.limits.params), default=0)
        found = sorted(widest, key=lambda network: self._cost(network).flops < _FILLED * most)
        return list(dict.fromkeys([*found[:1], *self.other_families(), *found[1:]]))

    def other_families(self) -> list[Architecture]:
        """Lists a network with each of the user's blocks, and one of each family that suits the images."""
        with_own = (next(self._networks_with(kind), None) for kind in self._user_kinds)
        others = (self.widest(design, _FAMILY_SIZE) for design in starting_families(self._shape))
        return [*filter(None, (*with_own, *others))]

    def is_of_other_family(self, architecture: Architecture) -> bool:
        return any(isinstance(layer, Fold | Shared) for layer in architecture.layers)

    def mutants_of_new_families(
        self, parent: Architecture, known: Iterable[Architecture], random: Random
    ) -> list[Architecture]:
        families, found = {None, *(family_of(network.layers) for network in known)}, []
        for rewrite in INTO_FAMILIES:
            mutants = (self.canonical(self._rewrite(parent, rewrite, random)) for _ in range(_FORMS_TRIED))
            mutant = next(filter(self.admits, mutants), None)
            if mutant and family_of(mutant.layers) not in families:
                found.append(mutant)
        return found

    def widest(self, design: AnyDesign, share: float = 1) -> Architecture | None:
        """Returns the widest admitted form of the design, within this share of the FLOPs if any is."""
        forms = [*filter(self.admits, self._widenings(design))]
        within = [form for form in forms if self._cost(form).flops <= share * self.max_flops]
        return within[-1] if within else next(iter(forms), None)

    def sample(self, random: Random) -> Architecture:
        """Draws a design, and makes it as wide as a random share of the limits allows.

        A few mutations may follow, so that any network of the space can be drawn.
        """
        stages = random_design(random)
        design: AnyDesign = stages
        if random.random() < _SAMPLES_OF_RESNETS:
            design = ResNetDesign(tuple(depth - 1 for depth in stages.depths), stages.growth)
        if random.random() < _SAMPLES_OF_OTHER_FAMILIES:
            design = random.choice(all_families(self._shape, stages._replace(head=())) or [stages])
        (chosen, *wider), share = self._widenings(design), 2 ** random.uniform(-1.5, 0)
        for widened in wider:
            params, flops = self._cost(widened)
            if flops > share * self.max_flops or params > share**0.5 * self.max_params:
                break
            chosen = widened
        chosen = replace(chosen, learning=self.random_learning(random))
        if self._user_kinds and random.random() < _SAMPLES_WITH_USER_BLOCK:
            block = random.choice(self._user_kinds).draw(self._lists, random)
            chosen = random.choice(self._insertions(chosen, block) or [chosen])
        while random.random() < 0.5:
            mutant = self.canonical(self.mutate(chosen, random))
            chosen = mutant if self.admits(mutant) or not self.admits(chosen) else chosen
        return Architecture(chosen.layers, chosen.learning)  # a sample has no parent

    def random_learning(self, random: Random) -> Learning:
        return Learning(**{name: random.choice(values) for name, values in self._learning.items()})

    def mutate(self, architecture: Architecture, random: Random) -> Architecture:
        if random.random() < _LEARNING_MUTATIONS:
            learning = redraw(architecture.learning, self._learning, random)
            return architecture.child(enumerate(architecture.layers), learning)
        if architecture.layers and random.random() < _REWRITES:
            return self._rewrite(architecture, random.choice([*REWRITES, None]), random)
        return super().mutate(architecture, random)

    def random_layer(self, in_head: bool, random: Random) -> Block:
        kinds = [kind for kind in self._kinds if kind.in_head == in_head]
        return random.choices(kinds, [kind.frequency for kind in kinds])[0].draw(self._lists, random)

    def alter(self, layer: Block, random: Random) -> Block:
        return layer.mutate(self._lists, random)

    def canonical(self, architecture: Architecture) -> Architecture:
        """Rounds each value to the nearest choice, merges neighbours, and drops layers that do nothing."""
        layers: list[tuple[int, Block]] = []
        for place, layer in enumerate(map(self._canonical_layer, architecture.layers)):
            if layers and (merged := layers[-1][1].absorb(layer)):
                layers[-1] = layers[-1][0], merged
            elif not layer.is_identity:
                layers.append((place, layer))
        rewritten = architecture.child(layers, self._canonical_learning(architecture.learning))
        return architecture if rewritten == architecture else rewritten

    def may_follow(self, prefix: Prefix, layer: Block) -> bool:
        if isinstance(layer, Resize):
            return not prefix.layers
        if not layer.frequency or (layer.in_head and not self.is_whole(prefix)):
            return False
        return layer.may_follow(prefix.layers, prefix.shape)

    def is_whole(self, prefix: Prefix) -> bool:
        return bool(prefix.layers) and math.prod(prefix.shape) <= _MOST_FLAT_FEATURES

    def _round_learning(self, learning: Learning) -> Learning:
        given = learning.chosen()
        rounded = {
            name: nearest(values, given.get(name, values[0])) for name, values in self._learning.items()
        }
        return Learning(**rounded)

    def _widen(self, design: AnyDesign) -> list[Architecture]:
        """Lists the design's narrowest form, admitted or not, and then each wider one that is admitted."""
        widths = (min(self.choices.filters) * 1.12**power for power in range(64))
        forms = (
            self.canonical(Architecture((*self._resizings[0], *design.layers(self._shape, width))))
            for width in widths
        )
        found = [next(forms)]
        for form in forms:
            if form != found[-1]:
                if not self.admits(form):
                    break
                found.append(form)
        return [Architecture(form.layers, form.learning) for form in found]

    def _rewrite(self, architecture: Architecture, rewrite: Rewrite | None, random: Random) -> Architecture:
        """Applies the rewrite, or with none changes the resolution, and keeps the cost."""
        layers: Layers = list(enumerate(architecture.layers))
        cut = isinstance(architecture.layers[0], Resize)
        if rewrite:
            layers[cut:] = rewrite(layers[cut:], random)
        else:
            layers[:cut] = [(None, resize) for resize in random.choice(self._resizings)]
        return architecture.child(self._rescaled(tuple(layers), Architecture(architecture.layers)))

    def _rescale(self, layers: tuple[tuple[int | None, Block], ...], parent: Architecture) -> Layers:
        """Scales the layers' widths to about the parent's FLOPs, and to no more than the limit."""
        best, factor = list(layers), 1.0
        with suppress(InputError):  # they do not fit the images, so they will not be admitted
            wanted = min(self._cost(parent).flops, self.max_flops)
            for _ in range(_RESCALINGS):
                scaled = [(at, self._canonical_layer(block.widened(factor))) for at, block in layers]
                flops = self._cost(Architecture(tuple(block for _, block in scaled))).flops
                best = scaled if flops <= self.max_flops else best
                factor = min(factor * math.sqrt(wanted / flops), _MOST_WIDENING)
        return best

    def _networks_with(self, kind: type[Block]) -> Iterator[Architecture]:
        """Yields starting networks that hold this block, the safest design and the widest form first."""
        forms = [form for form in self.vocabulary if type(form) is kind][:_FORMS_TRIED]
        for design in STARTING_DESIGNS:
            for network in reversed(self._widenings(design)):
                for form in forms:
                    if found := self._insertions(network, form):
                        yield found[len(found) // 2]

    def _insertions(self, network: Architecture, block: Block) -> list[Architecture]:
        """Lists the admitted networks that have this block at some place among the network's layers."""
        layers = network.layers
        grown = (
            replace(network, layers=(*layers[:at], block, *layers[at:])) for at in range(len(layers) + 1)
        )
        return [found for found in map(self.canonical, grown) if found != network and self.admits(found)]
