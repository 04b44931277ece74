"""The base class of all blocks, and the table in which they register their words."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from itertools import product
from random import Random
from typing import Any, ClassVar, Literal, NamedTuple, Self, dataclass_transform, get_type_hints

from hpcnas.architecture.genes import LIST_NAMES, Gene, ValueLists, gene, nearest
from hpcnas.architecture.geometry import Shape
from hpcnas.architecture.learning import LEARNING_GENES
from hpcnas.errors import InputError

# Blocks are handed these, so that describing a network needs neither JAX nor onnx.
Array = Any  # a JAX array: [batch, height, width, channels], or [batch, features]
Module = Any  # a hpcnas.training.network.BlockModule
Graph = Any  # a hpcnas.model.onnx_graph.OnnxGraph

BLOCKS: dict[str, type[Block]] = {}
WORD = r"[a-z_][a-z0-9_]*"


class Footprint(NamedTuple):
    """Describes one convolution or pooling window of a block, for the surrogate's features."""

    size: int
    stride: int
    filters: int = 0  # 0 for pooling


@dataclass_transform(frozen_default=True, field_specifiers=(gene,))
@dataclass(frozen=True)
class Block:
    """One layer of an architecture. docs/blocks.md shows how to write one.

    A subclass is a frozen dataclass whose fields are its genes. If it has a `word`, it is registered: the
    text can name it, and the default space searches with it.
    """

    word: ClassVar[str]
    genes: ClassVar[dict[str, Gene]] = {}
    frequency: ClassVar[float] = 3  # how often the default space inserts it: convbn has 6, and 0 is never
    in_head: ClassVar[bool] = False  # whether it belongs to the dense layers that end a network
    family: ClassVar[Literal["convolution", "pooling", "composite", "dense", "other"]] = "other"

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)
        kinds = get_type_hints(cls)
        cls.genes = {
            field.name: field.metadata.get("gene", Gene())._replace(
                kind=kinds[field.name], default=field.default
            )
            for field in fields(cls)
        }
        if "word" in vars(cls):
            _register(cls)

    # Shape and cost

    def output(self, shape: Shape) -> Shape:
        """Returns the shape that the block makes of this one. Raises InputError if it does not fit."""
        return shape

    def params(self, shape: Shape) -> int:
        """Counts the trainable parameters."""
        return 0

    def flops(self, shape: Shape) -> int:
        """Counts the FLOPs of one image's convolutions and matrix products; a multiply and an add are two."""
        return 0

    # Computing

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        """Computes the block. This is the body of the compact Flax module `module`."""
        raise NotImplementedError

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        """Adds the nodes that compute the block at inference, and returns the name of their result."""
        raise InputError(f"the block {self.word} cannot be exported: it has no `onnx` method")

    def saved_name(self, layer: str, path: Sequence[str]) -> str:
        """Returns the name under which the weight at this path in the block's module is saved."""
        return ".".join([layer, *path])

    # Searching

    @classmethod
    def options(cls, choices: ValueLists) -> dict[str, Sequence]:
        """Returns the values that the default space tries for each gene that it searches."""
        return {name: own.values(choices) for name, own in cls.genes.items() if own.choices}

    @classmethod
    def variants(cls, choices: ValueLists) -> list[Self]:
        """Lists the forms of the block that a strategy which builds layer by layer chooses from."""
        options = cls.options(choices)
        return [cls(**dict(zip(options, values, strict=True))) for values in product(*options.values())]

    @classmethod
    def draw(cls, choices: ValueLists, random: Random) -> Self:
        """Returns a random form of the block, for a mutation to insert."""
        return cls(**{name: random.choice(values) for name, values in cls.options(choices).items()})

    def mutate(self, choices: ValueLists, random: Random) -> Self:
        """Returns the block with one gene drawn again, or with a mutation in a block that it holds."""
        options, held = self.options(choices), self._held()
        if held and random.randrange(len(options) + len(held)) < len(held):
            name = random.choice(list(held))
            return replace(self, **{name: held[name].mutate(choices, random)})
        return redraw(self, options, random)

    def canonical(self, choices: ValueLists) -> Self:
        """Returns the block with each gene that follows one of the space's lists rounded to that list."""
        rounded = {
            name: nearest(values, getattr(self, name))
            for name, values in self.options(choices).items()
            if isinstance(self.genes[name].choices, str)
        }
        return replace(
            self, **rounded, **{name: held.canonical(choices) for name, held in self._held().items()}
        )

    def widened(self, factor: float) -> Self:
        """Returns the block with about this many times the filters, also in the blocks that it holds."""
        widths = {name: vars(self)[name] for name, own in self.genes.items() if own.choices == "filters"}
        scaled = {name: max(round(width * factor), 1) for name, width in widths.items()}
        return replace(self, **scaled, **{name: held.widened(factor) for name, held in self._held().items()})

    @property
    def is_identity(self) -> bool:
        """Says whether these genes make the block do nothing, so that the default space leaves it out."""
        return False

    def absorb(self, following: Block) -> Block | None:
        """Returns one block that does the work of this one and the next more cheaply, if there is one."""
        return None

    def may_follow(self, before: Sequence[Block], shape: Shape) -> bool:
        """Tells whether the default space may put the block after these layers, which give this shape."""
        return True

    # Describing

    def features(self) -> dict[str, float]:
        """Describes the block to a surrogate or an agent, in named numbers that lie near 0 to 1."""
        found: dict[str, float] = {self.word: 1}
        for name, own in self.genes.items():
            value = getattr(self, name)
            if isinstance(value, Block):
                found |= {f"{self.word} {name} {inner}": size for inner, size in value.features().items()}
            elif own.words:
                found[f"{self.word} {name}={value}"] = 1
            else:
                usual = own.choices if isinstance(own.choices, tuple) and own.choices else (own.low, own.high)
                found[f"{self.word} {name}"] = value / (max(map(abs, usual)) or 1)  # type: ignore[arg-type]
        return found

    def footprints(self, shape: Shape) -> list[Footprint]:
        """Lists its convolution and pooling windows in order. They give the depth and receptive field."""
        return []

    def walk(self) -> Iterator[Block]:
        """Yields the block and all those inside it."""
        yield self
        for held in self._held().values():
            yield from held.walk()

    def implied(self) -> dict[str, object]:
        """Returns the values at which the text leaves a gene out."""
        return {name: own.default for name, own in self.genes.items() if not own.always_written}

    def __str__(self) -> str:
        implied, arguments = self.implied(), []
        for position, (name, own) in enumerate(self.genes.items()):
            if (value := getattr(self, name)) != implied.get(name, MISSING):
                text = str(value).lower()
                arguments.append(f"{name}={text}" if position or own.always_written else text)
        return f"{self.word}({','.join(arguments)})" if arguments else self.word

    def _held(self) -> dict[str, Block]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Block)}


def redraw[Part](part: Part, options: ValueLists, random: Random) -> Part:
    """Returns a block or a `Learning` with one of its fields, of those that `options` names, drawn again."""
    names = [name for name in options if name in vars(part)]
    if not names:
        return part
    name = random.choice(names)
    return replace(part, **{name: random.choice(options[name])})  # type: ignore[type-var]


def resize_or_redraw[Wide: Block](block: Wide, choices: ValueLists, random: Random, resizing: float) -> Wide:
    """Moves a block's `filters` by one step with the chance `resizing`, or else redraws another gene."""
    options = block.options(choices)
    widths = options.pop("filters")
    if random.random() < resizing:
        resized = {"filters": nearest(widths, vars(block)["filters"], random.choice((-1, 1)))}
        return replace(block, **resized)
    return redraw(block, options, random)


def holds_block(own: Gene) -> bool:
    """Tells whether the gene's value is another block."""
    return isinstance(own.kind, type) and issubclass(own.kind, Block)


def _register(kind: type[Block]) -> None:
    for problem in _problems(kind):
        raise InputError(f"the block {kind.__module__}.{kind.__name__} is wrong: {problem}")
    BLOCKS[kind.word] = kind


def _problems(kind: type[Block]) -> Iterator[str]:
    if not re.fullmatch(WORD, kind.word):
        yield "its word must be made of small letters, digits and underscores"
    earlier = BLOCKS.get(kind.word, kind)  # a module that is reloaded may define its block again
    is_another = (earlier.__module__, earlier.__name__) != (kind.__module__, kind.__name__)
    if is_another or kind.word in LEARNING_GENES:
        yield f"the word {kind.word} is taken"
    if kind.forward is Block.forward:
        yield "it has no `forward` method"
    for name, own in kind.genes.items():
        is_number = own.kind in (int, float)
        if name != name.lower() or hasattr(Block, name):
            yield f"a gene cannot be called {name}"
        if not (is_number or own.words or holds_block(own)):
            yield f"{name} must be an int, a float, a bool, a Literal or a Block"
        if is_number and (own.low is None or own.high is None):
            yield f"{name} needs a range, as in `{name}: {own.kind.__name__} = gene(1, 64)`"
        if kind.frequency and own.default is MISSING and not own.choices:
            yield f"a search cannot draw {name}: give it choices or a default"
        if isinstance(own.choices, str) and own.choices not in LIST_NAMES:
            yield f"{name} takes its choices from {own.choices!r}, which is none of {', '.join(LIST_NAMES)}"
        if not holds_block(own) and isinstance(own.choices, tuple):
            for value in own.choices:
                try:
                    own.read(name, str(value).lower())
                except InputError as error:
                    yield f"{value} is among its choices, but {error}"
