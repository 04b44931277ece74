import subprocess
import sys

import pytest

from hpcnas.cluster import nvidia
from hpcnas.cluster.devices import Allowed, place, place_among, visible_gpus
from hpcnas.cluster.doctor import _warnings
from hpcnas.cluster.protocol import Ready
from hpcnas.durations import parse_duration
from hpcnas.training.memory import host_memory_bytes
from tests.launching import ROOT, fake_command


def placements(cores, gpus=()):
    return [place(index, cores, list(gpus)) for index in range(len(cores))]


def test_workers_split_the_cores_that_they_share():
    assert [each.cores for each in placements([tuple(range(8))] * 3)] == [(0, 1), (2, 3, 4), (5, 6, 7)]
    assert [each.cores for each in placements([(0, 1)] * 3)] == [(0,), (1,), (0,)]
    assert [each.cores for each in placements([(0, 1), (2, 3), (0, 1)])] == [(0,), (2, 3), (1,)]


def test_each_worker_sees_only_its_own_gpu_and_may_not_fall_back():
    found = [each.environment() for each in placements([(0, 1, 2)] * 3, ["GPU-ab", "5"])]
    assert [each["CUDA_VISIBLE_DEVICES"] for each in found] == ["GPU-ab", "5", "GPU-ab"]
    assert [each["XLA_CLIENT_MEM_FRACTION"] for each in found] == ["0.425", "0.850", "0.425"]
    assert {each["JAX_PLATFORMS"] for each in found} == {"cuda"}


@pytest.mark.parametrize(("listed", "gpus"), [("2, 3", ["2", "3"]), ("", []), ("-1", []), ("NoDevFiles", [])])
def test_the_inherited_list_of_gpus_is_followed(listed, gpus, monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert (visible_gpus("auto"), visible_gpus("cpu")) == (gpus, [])


def test_gpus_are_told_apart_whatever_each_worker_calls_them():
    seen = [{"0": "GPU-a"}, {"0": "GPU-b"}, {"0": "GPU-a"}, {"0": "GPU-b", "1": "GPU-c"}]
    found = [place_among(index, [Allowed((0,), gpus) for gpus in seen]) for index in range(len(seen))]
    assert [(each.gpu, each.gpu_name, each.slots) for each in found] == [
        ("0", "GPU-a", 2),
        ("0", "GPU-b", 4),
        ("0", "GPU-a", 2),
        ("1", "GPU-c", 4),
    ]


def test_gpus_are_lent_only_where_each_worker_has_its_own_and_sees_the_others():
    bound = [Allowed((0,), {"0": uuid}) for uuid in ("GPU-a", "GPU-b")]
    assert len({own.lends_within for own in placements([(0,)] * 2, "01")} - {""}) == 1
    assert not placements([(0,)] * 3, "01")[0].lends_within and not place_among(0, bound).lends_within


def fake_card(folder, name, capability, driver):
    script = f'case $1 in *compute_cap*) echo "{capability}, {driver}";; *) echo "{name}, {driver}";; esac'
    return fake_command(folder, "nvidia-smi", script)


@pytest.mark.parametrize(
    ("card", "installed", "extra", "fault"),
    [
        (("Tesla V100", "7.0", "580.65.06"), 13, "cuda12", "CUDA 13 does not run the Tesla V100"),
        (("Tesla V100", "7.0", "580.65.06"), 12, "cuda12", ""),
        (("H100", "9.0", "570.1"), None, "cuda12", "install the 'cuda12' extra"),
        (("Tesla T4", "7.5", "580.65.06"), None, "cuda", "install the 'cuda' extra"),
        (("B200", "10.0", "590.1"), 13, "cuda", ""),
        (("Tesla K80", "[N/A]", "470.2"), 12, "cuda12", "needs a driver from 525"),
    ],
)
def test_the_cuda_release_suits_both_card_and_driver(card, installed, extra, fault, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", fake_card(tmp_path, *card))
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setattr(nvidia, "find_spec", lambda name: name == f"jax_cuda{installed}_plugin")
    faults = nvidia.installation_faults()
    assert nvidia.suitable_extra() == extra and len(faults) == bool(fault) and fault in "".join(faults)


def test_make_installs_cuda_12_for_a_v100(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", fake_card(tmp_path, "GPU 0: Tesla V100", "7.0", "580.65.06"))
    command = ["make", "--dry-run", "--always-make", "run", f"PYTHON={sys.executable}"]
    assert "'.[cuda12]'" in subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout


def test_a_cuda_module_that_hides_the_libraries_of_jax_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", fake_card(tmp_path, "H100", "9.0", "580.1"))
    monkeypatch.setenv("LD_LIBRARY_PATH", f"/no/such/folder::{tmp_path}")
    monkeypatch.setattr(nvidia, "find_spec", bool)
    (tmp_path / "libcublas.so.13").touch()
    (fault,) = nvidia.installation_faults()
    assert fault.startswith(f"{tmp_path} in LD_LIBRARY_PATH")


@pytest.mark.parametrize("told", [{"SLURM_MEM_PER_NODE": "600"}, {"SLURM_MEM_PER_CPU": "200"}])
def test_the_jobs_memory_counts_without_control_groups(told, monkeypatch):
    for name, value in ({"SLURM_CPUS_ON_NODE": "3"} | told).items():
        monkeypatch.setenv(name, value)
    assert host_memory_bytes() == 600 << 20


def test_the_doctor_warns_of_shared_and_unused_gpus():
    workers = [
        Ready(device, "H100", 4, cores=(0,), gpus_on_node=("0", "1"))
        for device in ("a:gpu0", "a:gpu1", "a:gpu0", "b:gpu0")
    ]
    shared, unused = _warnings(workers)
    assert shared.startswith("2 workers share a:gpu0") and unused.startswith("1 of b's 2 GPUs are unused")


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        "90s": 90,
        "1.5H": 5400,
        "1h 30min": 5400,
        "2 days": 172800,
        "01:30:00": 5400,
        "10:00": 600,
        "1-02:00:05": 93605,
    }.items(),
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds
