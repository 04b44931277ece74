"""A table of recorded trainings, and a space that stands in for it without knowing its scores."""

import csv
import gzip
import math
from pathlib import Path
from random import Random

import numpy as np

from hpcnas.architecture import Architecture, Task
from hpcnas.architecture.blocks import Block
from hpcnas.architecture.network import Cost
from hpcnas.errors import InputError
from hpcnas.spaces import Space
from hpcnas.spaces.space import Prefix


class Grid:
    """All that a method may know of a table before it pays for a score."""

    def __init__(self, rows: list[dict[str, str]]) -> None:
        self.genomes = [row["genome"] for row in rows]
        if not all(each.isdecimal() and len(each) == len(self.genomes[0]) for each in self.genomes):
            raise ValueError("genomes must be equally long strings of digits")
        self.choices = [sorted(set(digits)) for digits in zip(*self.genomes, strict=True)]
        self.costs = {
            row["genome"]: Cost(round(float(row["params"])), round(float(row.get("flops") or 0)))
            for row in rows
        }
        # The first genome of a network stands for it, unless its canonical form has a row.
        self.canonical: dict[str, str] = {}
        forms: dict[str, str] = {}
        for row in rows:
            form = row.get("canonical") or row["genome"]
            stand_in = form if form in self.costs else row["genome"]
            self.canonical[row["genome"]] = forms.setdefault(form, stand_in)

    def neighbours(self, genome: str) -> list[str]:
        return [
            genome[:place] + digit + genome[place + 1 :]
            for place, digits in enumerate(self.choices)
            for digit in digits
            if digit != genome[place]
        ]

    def mutate(self, genome: str, random: Random) -> str:
        """One position gets another digit."""
        place = random.randrange(len(genome))
        others = [digit for digit in self.choices[place] if digit != genome[place]]
        return genome[:place] + random.choice(others or genome[place]) + genome[place + 1 :]


class Table:
    def __init__(self, path: Path) -> None:
        try:
            with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
                rows = list(csv.DictReader(file))
            if not rows:
                raise ValueError("it has no rows")
            self.grid = Grid(rows)
            self.scores = {
                row["genome"]: float(row["acc"]) if "acc" in row else -float(row["loss"]) for row in rows
            }
        except KeyError as error:
            raise InputError(f"{path} needs the columns genome, params and acc or loss: no {error}") from None
        except (OSError, EOFError, TypeError, ValueError) as error:
            raise InputError(f"cannot read {path}: {error}") from None
        self.name = path.name.removesuffix(".gz").removesuffix(".csv")
        self.scores = {genome: score for genome, score in self.scores.items() if math.isfinite(score)}
        self.goal = sorted(self.scores.values())[-math.ceil(len(self.scores) / 1000)]


class Genome(Block):
    """A whole genome. It has no word, so it is not registered as a block."""

    digits: str

    def __str__(self) -> str:
        return f"genome({self.digits})"


def network(genome: str) -> Architecture:
    return Architecture((Genome(genome),))


def genome_of(architecture: Architecture) -> str:
    return vars(architecture.layers[0])["digits"]


class TableSpace(Space):
    """A network is one layer, which holds the whole genome."""

    def __init__(self, grid: Grid) -> None:
        super().__init__(Task((1, 1, 1), 2))
        self.grid = grid
        self._features = dict(zip(grid.genomes, _describe(grid), strict=True))

    def sample(self, random: Random) -> Architecture:
        return Architecture((self.random_layer(False, random),))

    def random_layer(self, in_head: bool, random: Random) -> Block:
        return Genome(random.choice(self.grid.genomes))

    def alter(self, layer: Block, random: Random) -> Block:
        return Genome(self.grid.mutate(vars(layer)["digits"], random))

    def mutate(self, architecture: Architecture, random: Random) -> Architecture:
        return Architecture((self.alter(architecture.layers[0], random),), architecture.learning)

    def crossover(self, first: Architecture, second: Architecture, random: Random) -> Architecture:
        return network("".join(map(random.choice, zip(genome_of(first), genome_of(second), strict=True))))

    def canonical(self, architecture: Architecture) -> Architecture:
        genome = genome_of(architecture)
        canonical = self.grid.canonical.get(genome, genome)
        return architecture if canonical == genome else network(canonical)

    def may_follow(self, prefix: Prefix, layer: Block) -> bool:
        return not prefix.layers and isinstance(layer, Genome) and layer.digits in self.grid.costs

    def is_whole(self, prefix: Prefix) -> bool:
        return bool(prefix.layers)

    def admits(self, architecture: Architecture) -> bool:
        return genome_of(architecture) in self.grid.costs

    def cost(self, architecture: Architecture) -> Cost:
        return self.grid.costs[genome_of(architecture)]

    def features(self, architecture: Architecture) -> list[float]:
        return self._features[genome_of(architecture)].tolist()


def _describe(grid: Grid) -> np.ndarray:
    """A row for each genome. A table does not say whether digits are kinds or amounts, so they are both."""
    digits = np.array([list(map(int, genome)) for genome in grid.genomes])
    kinds = [digits[:, [place]] == list(map(int, choices)) for place, choices in enumerate(grid.choices)]
    amounts = digits / np.maximum(np.ptp(digits, axis=0), 1)
    sizes = np.log1p([grid.costs[genome] for genome in grid.genomes])
    sizes = sizes[:, np.ptp(sizes, axis=0) > 0]
    columns = [np.hstack(kinds) / np.sqrt(2), amounts, sizes / sizes.std(0) / np.sqrt(sizes.shape[1])]
    if all(choices == grid.choices[0] for choices in grid.choices):
        # The positions may share their meaning: count each kind, as one counts a network's convolutions.
        columns.append(0.7 * np.sum(kinds, axis=0))
    return np.hstack(columns)
