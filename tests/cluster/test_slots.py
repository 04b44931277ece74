"""Plans for simulated GPUs, each of which shares its speed among four candidates."""

from hpcnas.cluster.devices import GPU_SLOTS
from hpcnas.cluster.simulated import SimulatedPool
from hpcnas.training.job import CandidateJob
from tests.simulating import modelled

RATE = 3e10


def on_a_shared_gpu(job):
    return modelled(job, RATE / GPU_SLOTS if isinstance(job, CandidateJob) else RATE)


def test_several_candidates_reach_the_top_rung(search):
    history = search(pool=SimulatedPool(4, on_a_shared_gpu, slots=GPU_SLOTS), time="15m", epochs=1000).history
    top = [trial for trial in history.succeeded("search") if trial.rung == history.plan.rungs - 1]
    assert history.plan.rungs > 1 and len(top) >= 3
