"""Keeps the tests' own blocks out of the table of blocks, where they would enter every other test's space."""

import importlib
from unittest.mock import patch

import pytest

from hpcnas.architecture.blocks import BLOCKS

with patch.dict(BLOCKS):
    importlib.import_module("tests.examples.gated")
    importlib.import_module("tests.architecture.unusual_blocks")
    ALL_BLOCKS = dict(BLOCKS)


@pytest.fixture
def registered():
    """Registers the tests' blocks for one test, and afterwards forgets them and any that the test defined."""
    with patch.dict(BLOCKS, ALL_BLOCKS):
        yield
