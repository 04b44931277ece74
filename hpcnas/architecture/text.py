"""Reads an architecture's one line of text. `str(architecture)` writes it.

The text is a series of terms, `word` or `word(arguments)`. An argument of a block may be another block,
or a chain of blocks in square brackets.
"""

import re
from collections.abc import Iterator
from dataclasses import MISSING
from functools import lru_cache
from typing import Any

from hpcnas.architecture.block import BLOCKS, WORD, Block, holds_block
from hpcnas.architecture.blocks import Chain, ConvBn, Dense, Resize
from hpcnas.architecture.learning import LEARNING_GENES, Learning
from hpcnas.architecture.network import MAX_LAYERS, Architecture
from hpcnas.errors import InputError

MAX_NESTING = 16

_WORD = re.compile(rf"({WORD})\s*")
_SEPARATORS = re.compile(r"[\s,]*")
_PUNCTUATION = re.compile(r"[()\[\],]")
_NAMED = re.compile(rf"\s*({WORD})\s*=")
_CLOSERS = {"(": ")", "[": "]"}

# The registered blocks are part of the caches' keys, since a word's meaning depends on them.
Known = tuple[Any, ...]


def parse(text: str) -> Architecture:
    """Reads an architecture. Raises InputError, naming the term that is wrong."""
    known: Known = tuple(BLOCKS.values())
    return _parse(text, known)


def read_number(name: str, text: str) -> float:
    """Reads a value for one of the lists that --choose can set."""
    return (ConvBn.genes | Dense.genes | LEARNING_GENES | {"resolution": Resize.genes["height"]})[name].read(
        name, text
    )


@lru_cache(maxsize=4096)
def _parse(text: str, known: Known) -> Architecture:
    text = text.strip().lower()
    if not text:
        raise InputError("the architecture is empty; try 'conv(32,k=3) maxpool(2) dense(128)'")
    layers: list[Block] = []
    settings: dict[str, Any] = {}
    for word, arguments, term in _terms(text):
        try:
            if word in settings:
                raise InputError("it is given twice")
            if word in LEARNING_GENES:
                settings[word] = read_number(word, arguments.strip())
            else:
                layers.append(_read_block(word, arguments, known))
        except InputError as error:
            raise InputError(f"in the architecture, {term!r} is wrong: {error}") from None
    return Architecture(tuple(layers), Learning(**settings))


def _terms(text: str) -> Iterator[tuple[str, str, str]]:
    """Yields each term's word, what stands in its brackets, and its whole text. A chain has no word."""
    start = 0
    while start < len(text):
        word = _WORD.match(text, start)
        end = opening = word.end() if word else start
        if text.startswith("(" if word else "[", opening):
            end = _closing(text, opening) + 1
        if end <= start:
            raise InputError(f"cannot read the architecture from {text[start:][:40]!r}: check its brackets")
        yield word[1] if word else "", text[opening:end][1:-1], text[start:end].strip()
        start = _SEPARATORS.match(text, end).end()  # type: ignore[union-attr]


def _closing(text: str, opening: int) -> int:
    """Finds the bracket that closes the one at this place, or returns -1."""
    expected: list[str] = []
    for mark in _PUNCTUATION.finditer(text, opening):
        if mark[0] in _CLOSERS:
            expected.append(_CLOSERS[mark[0]])
            if len(expected) > MAX_NESTING:
                raise InputError(f"the architecture's brackets are nested more than {MAX_NESTING} deep")
        elif mark[0] != "," and mark[0] != expected.pop():
            break
        if not expected:
            return mark.start()
    return -1


def _split(arguments: str) -> Iterator[str]:
    """Cuts the text at the commas that no bracket encloses."""
    start = depth = 0
    for mark in _PUNCTUATION.finditer(arguments):
        depth += (mark[0] in "([") - (mark[0] in ")]")
        if mark[0] == "," and not depth:
            yield arguments[start : mark.start()]
            start = mark.end()
    yield arguments[start:]


@lru_cache(maxsize=4096)
def _read_block(word: str, arguments: str, known: Known) -> Block:
    if not word:
        raise InputError("a chain in square brackets can only be an argument of a block")
    if word not in BLOCKS:
        raise InputError(
            f"the known words are {', '.join([*BLOCKS, *LEARNING_GENES])}. "
            "For a block of your own, pass --blocks MODULE, or in Python import its module first"
        )
    genes = BLOCKS[word].genes
    values: dict[str, Any] = {}
    for position, argument in enumerate(filter(str.strip, _split(arguments))):
        named = _NAMED.match(argument)
        name = named[1] if named else dict(enumerate(genes)).get(position, "")
        text = argument[named.end() if named else 0 :].strip()
        if name not in genes:
            raise InputError(f"{word} takes {', '.join(genes) or 'no arguments'}")
        if name in values:
            raise InputError(f"{name} is given twice")
        if holds_block(genes[name]):
            values[name] = _read_held(name, text, genes[name].kind, known)
        else:
            values[name] = genes[name].read(name, text)
    for name, gene in genes.items():
        if name not in values and gene.default is MISSING:
            raise InputError(f"{word} needs its {name}")
    block = BLOCKS[word](**values)
    if sum(1 for _ in block.walk()) > MAX_LAYERS:
        raise InputError(f"it holds more than {MAX_LAYERS} blocks")
    return block


def _read_held(name: str, text: str, kind: type[Block], known: Known) -> Block:
    held = _read_blocks(text, known)
    if len(held) != 1 or not isinstance(held[0], kind):
        wanted = "one block, or several in square brackets" if kind is Block else f"a {kind.__name__}"
        raise InputError(f"{name} must be {'blocks in square brackets' if kind is Chain else wanted}")
    return held[0]


def _read_blocks(text: str, known: Known) -> tuple[Block, ...]:
    blocks: list[Block] = []
    for word, inside, _ in _terms(text.strip()):
        if word in LEARNING_GENES:
            raise InputError(f"{word} is a setting of the whole network, so it cannot stand inside a block")
        blocks.append(_read_block(word, inside, known) if word else Chain(_read_blocks(inside, known)))
    return tuple(blocks)
