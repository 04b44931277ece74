import os
import shutil
import signal
import subprocess
import sys

import pytest
from numpy.testing import assert_array_equal

from hpcnas.data import prepare, store
from hpcnas.errors import InputError


def python(code, *arguments):
    command = [
        sys.executable,
        "-c",
        f"import os, sys; from hpcnas.data import *\n{code}",
        *map(str, arguments),
    ]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_a_second_call_decodes_nothing(tmp_path, class_folders, monkeypatch):
    class_folders(tmp_path)
    first = prepare(tmp_path)
    monkeypatch.delattr(store, "write")
    assert prepare(tmp_path).folder == first.folder


def test_a_change_is_noticed_and_a_move_keeps_the_fingerprint(tmp_path, class_folders):
    images = class_folders(tmp_path / "a")
    first = prepare(tmp_path / "a")
    assert prepare(shutil.copytree(tmp_path / "a", tmp_path / "b")).fingerprint == first.fingerprint

    file = tmp_path / "a" / "cat" / "000.png"
    before = file.stat()
    file.write_bytes((file.parent / "001.png").read_bytes())
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    changed = prepare(tmp_path / "a")
    assert_array_equal(changed.images[0], images[1])
    assert changed.fingerprint != first.fingerprint
    assert_array_equal(first.images, images)  # a running search keeps its data


def test_processes_at_once_share_one_entry(tmp_path, class_folders, cache):
    class_folders(tmp_path, each=20)
    processes = [python("print(prepare(sys.argv[1]).fingerprint)", tmp_path) for _ in range(3)]
    outputs = {process.communicate()[0] for process in processes}
    assert outputs == {prepare(tmp_path).fingerprint + "\n"}
    assert sum(path.is_dir() for path in cache.iterdir()) == 1


def test_a_kill_while_writing_does_no_harm(tmp_path, class_folders, cache):
    images = class_folders(tmp_path, each=300)
    code = """
import loky
from hpcnas.data import decode

def killed_while_decoding(items, total, title):
    for index, item in enumerate(items):
        if title == "Decoding" and index == 100:
            os.kill(os.getpid(), 9)
        yield item

loky.cpu_count, decode.progress = lambda: 2, killed_while_decoding
prepare(sys.argv[1])
"""
    process = python(code, tmp_path)
    process.communicate()  # returns only when the decoding processes have gone too
    assert process.returncode == -signal.SIGKILL
    assert list(cache.glob("*.partial"))
    assert_array_equal(prepare(tmp_path).images, images)
    assert not list(cache.glob("*.partial"))


def test_a_damaged_or_unwritable_cache(tmp_path, class_folders, monkeypatch):
    class_folders(tmp_path)
    os.truncate(prepare(tmp_path).folder / "images.raw", 10)
    with pytest.raises(InputError, match="Delete that folder"):
        prepare(tmp_path)
    monkeypatch.setenv("HPCNAS_CACHE", str(tmp_path / "cat" / "000.png" / "cache"))
    with pytest.raises(InputError, match="Set HPCNAS_CACHE"):
        prepare(tmp_path)


def test_opening_imports_nothing_heavy(tmp_path, class_folders):
    class_folders(tmp_path)
    heavy = "{'PIL', 'pooch', 'tqdm', 'loky', 'filelock', 'jax', 'mpi4py'}"
    process = python(
        f"open_dataset(sys.argv[1]); print({heavy} & set(sys.modules))", prepare(tmp_path).folder
    )
    assert process.communicate()[0] == "set()\n"
