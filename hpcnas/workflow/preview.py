"""Runs the plan command, which says what an allocation would buy before anyone queues for it."""

from dataclasses import replace
from itertools import batched
from tempfile import TemporaryDirectory

from hpcnas.cluster.devices import GPU_SLOTS, own_cores, visible_gpus
from hpcnas.cluster.local import LocalPool
from hpcnas.config.settings import Settings
from hpcnas.durations import format_duration
from hpcnas.engine.progress import Display
from hpcnas.planning import estimates
from hpcnas.planning.description import describe_plan
from hpcnas.planning.inputs import Allocation, Measurements
from hpcnas.planning.planner import make_plan
from hpcnas.planning.regularisation import FLIP
from hpcnas.workflow.loading import load_for_search
from hpcnas.workflow.opening import open_run
from hpcnas.workflow.probing import probe
from hpcnas.workflow.search import POLICY, pose_problem

_GPU_START_S = 20.0  # to import JAX and probe; a guess
_GPUS_A_NODE = 8


def preview(settings: Settings, gpu: str | None, launched: float) -> str:
    """Plans for a named kind of GPU from an estimate, or else for this machine's kind from a probe."""
    speed = estimates.gpu_speed(gpu, settings.full_recipe().batch) if gpu else None
    own_gpus = [] if gpu else visible_gpus(settings.device)
    data = load_for_search(settings, on_gpus=bool(gpu or own_gpus))
    problem, _ = pose_problem(settings, data)
    workers = settings.workers or (1 if gpu else len(own_gpus) or len(own_cores()))
    allocation = Allocation((workers,), settings.time, settings.trials, slots=settings.slots or 1)
    if gpu or own_gpus:
        node = len(own_gpus) or _GPUS_A_NODE
        pools = tuple(map(len, batched(range(workers), node, strict=False)))
        allocation = replace(allocation, pools=pools, slots=settings.slots or GPU_SLOTS, on_gpus=True)
    if speed:
        allocation = replace(allocation, spent_s=min(_GPU_START_S, (settings.time or 0) / 2))
        plan = make_plan(problem, allocation, Measurements(speed, undecided=frozenset({FLIP})), POLICY)
        device = str(gpu).upper()
        basis = (
            "This is an estimate: nothing was measured, and the speed follows from the card's peak rate. "
            f"It assumes nodes of {_GPUS_A_NODE} GPUs. A real run probes its GPUs, and which augmentation "
            "keeps the labels."
        )
    else:
        # One worker for each device here, as in a real run, since a core is slower among busy neighbours.
        pool = LocalPool(launched, len(own_gpus) or min(len(own_cores()), workers), one_core_each=True)
        with TemporaryDirectory() as folder:
            scratch = settings.model_copy(update={"out": folder})
            with open_run("search", scratch, data, pool, Display(quiet=True)) as opened:
                opened.start_workers()
                began_s, coordinator = opened.coordinator.now(), opened.coordinator
                found = probe(coordinator, problem, settings.time, POLICY)
                allocation = replace(allocation, spent_s=coordinator.now() - began_s)
                device = next(iter(coordinator.workers.values())).model
        plan = make_plan(problem, allocation, found, POLICY)
        speed = found.speed or estimates.cautious_speed(problem.recipe.batch)
        basis = "The speed was measured on this machine, in a brief training."
    if settings.pretrained:
        basis += " The plan is that of new networks: the backbones take their time only if they lead."
    budget = [format_duration(settings.time)] if settings.time else []
    budget += [f"{settings.trials} trials"] if settings.trials else []
    heading = (
        f"{data.name}, {len(data.train):,} training images: {' or '.join(budget)} on {workers} x {device}"
    )
    return "\n".join([heading, describe_plan(plan, problem, allocation, speed, POLICY), basis])
