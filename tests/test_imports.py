"""Holds the directions in which the packages may depend on each other."""

import ast
import pkgutil
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest

import hpcnas
from tests.launching import ROOT

# Each part of the package may import only those before it.
ORDER = (
    *(
        "errors",
        "atomic",
        "csv_text",
        "durations",
        "locking",
        "processes",
        "architecture",
        "spaces",
        "strategies",
        "data",
    ),
    *(
        "training",
        "planning",
        "cluster",
        "runs",
        "pretrained",
        "config",
        "engine",
        "model",
        "report",
        "workflow",
        "api",
        "cli",
    ),
)
NEVER = {
    "architecture": {"mpi4py"},
    "data": {"jax", "flax", "mpi4py", "architecture", "spaces", "strategies"},
    "training": {"mpi4py", "spaces", "strategies"},
    "planning": {"jax", "flax", "mpi4py", "data", "time", "os", "random"},
    **{part: {"jax", "flax", "mpi4py"} for part in ("spaces", "runs", "config", "engine", "workflow", "cli")},
    "pretrained": {"mpi4py", "torch"},
    "cluster": {"jax", "flax", "strategies"},
}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "hpcnas").rglob("*.py")
}


def imports_of(module):
    """Returns every module that it imports, also inside functions and for type checking."""
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            found |= {name.name for name in node.names}
        elif isinstance(node, ast.ImportFrom):
            inner = (f"{node.module}.{name.name}" for name in node.names)
            found |= {name if name in MODULES else node.module for name in inner}
    return found - {"hpcnas"}


def test_every_part_has_a_place_in_the_order():
    assert {part.name for part in pkgutil.iter_modules(hpcnas.__path__)} == {*ORDER, "__main__"}


@pytest.mark.parametrize("part", ORDER)
def test_import_directions(part):
    own = [module for module in MODULES if module.split(".")[1:2] == [part]]
    used = {name.removeprefix("hpcnas.").split(".")[0] for module in own for name in imports_of(module)}
    assert own and not used & {*ORDER[ORDER.index(part) + 1 :], *NEVER.get(part, ())}


def test_there_is_no_import_circle():
    graph = {module: imports_of(module) & MODULES.keys() for module in MODULES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_no_public_name_hides_a_module():
    """A function called like a subpackage would break `import hpcnas.that.module`."""
    assert not set(hpcnas.__all__) & set(ORDER)


def test_rank_zero_and_the_workers_parents_load_neither_jax_nor_mpi_by_themselves():
    code = "import sys, hpcnas.cli.main, hpcnas.cli.arguments, hpcnas.workflow.entry; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT
    ).stdout.split()
    assert "hpcnas.cluster.worker" in loaded and not {"jax", "mpi4py"} & set(loaded)
