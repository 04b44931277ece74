"""What the planner makes of budgets, devices and data. No coordinator takes part."""

from dataclasses import replace
from itertools import pairwise
from statistics import median

import pytest

from hpcnas.architecture import Learning, Task, parse
from hpcnas.planning import estimates
from hpcnas.planning.baseline import baseline_like
from hpcnas.planning.description import describe_plan
from hpcnas.planning.final_round import FinalRound
from hpcnas.planning.inputs import Allocation, Measurements, Problem
from hpcnas.planning.plan import Plan
from hpcnas.planning.planner import make_plan
from hpcnas.planning.policy import Policy
from hpcnas.planning.regularisation import final_augmentation, needs_judging, shifts, with_learning_choices
from hpcnas.spaces import SPACES, Limits
from hpcnas.training.recipes import RECIPES

POLICY, RECIPE = Policy(), RECIPES["default"]
COLOUR = Problem(Task((32, 32, 3), 10), 45_000, RECIPE, SPACES["default"], stops_early=True)
CORE, H100 = estimates.cautious_speed(128), estimates.gpu_speed("h100", 128)
ALL = frozenset({"flip(1)", "shift(1)", "shift(2)", "shift(4)", "warp(0.15)"})
MINUTE, HOUR = 60, 3600

# Seconds, pools of devices and their speed; then ranges of the FLOP limit, the search's share and the rungs.
BUDGETS = {
    "20 s on a core": (20, (1,), CORE, (2e6, 5e6), (0.04, 0.1), (1, 1)),
    "5 minutes on 2 cores": (5 * MINUTE, (2,), CORE, (15e6, 40e6), (0.06, 0.2), (1, 2)),
    "2 hours on 16 cores": (2 * HOUR, (16,), CORE, (100e6, 300e6), (0.45, 0.5), (3, 4)),
    "8 minutes on a GPU": (8 * MINUTE, (1,), H100, (1e9, 2e9), (0.45, 0.5), (3, 4)),
    "12 hours on 8 GPUs": (12 * HOUR, (1,) * 8, H100, (3e9, 4e9), (0.8, 1), (3, 4)),
    "2 days on 256 GPUs": (48 * HOUR, (1,) * 256, H100, (1e10, 1.3e10), (0.8, 1), (3, 4)),
}


def plan_for(seconds, pools, speed, problem=COLOUR, **more):
    return make_plan(problem, Allocation(pools, seconds, **more), Measurements(speed, 0.5, ALL), POLICY)


def test_a_budget_that_is_spent_before_the_search_buys_the_smallest_network():
    nearly, wholly = (plan_for(20, (1,), CORE, spent_s=spent_s) for spent_s in (19, 25))
    assert wholly.max_flops == nearly.max_flops < 5e6


@pytest.mark.parametrize("budget", BUDGETS)
def test_a_budget_buys_a_plan_that_fits_it(budget):
    seconds, pools, speed, flops, share, rungs = BUDGETS[budget]
    plan = plan_for(seconds, pools, speed)
    assert flops[0] <= plan.max_flops <= flops[1] and rungs[0] <= plan.rungs <= rungs[1]
    assert share[0] <= plan.search_until_s / seconds <= share[1]

    final_round = FinalRound.on(Allocation(pools), 1, 128, POLICY)
    networks = COLOUR.space(plan.max_flops).starting_networks()
    step_s = speed.step_s(median(network.cost(COLOUR.task).flops for network in networks))
    final_s = RECIPE.steps(plan.expected_epochs, 45_000) * step_s / final_round.speed
    assert plan.search_until_s + final_s < 1.2 * seconds
    assert 40 <= plan.search_steps <= plan.search_until_s / step_s / 3 ** (plan.rungs - 1)
    assert f"{plan.max_flops:,.0f} FLOPs" in describe_plan(
        plan, COLOUR, Allocation(pools, seconds), speed, POLICY
    )


@pytest.mark.parametrize(("pools", "speed"), [((1,), CORE), ((4, 4), CORE), ((1,) * 64, H100)])
def test_more_time_never_buys_smaller_networks_or_a_shorter_search(pools, speed):
    plans = [plan_for(20 * 3**power, pools, speed) for power in range(9)]
    for name in ("max_flops", "search_until_s"):
        values = [getattr(plan, name) for plan in plans]
        assert values == sorted(values) and values[0] < values[-1]


@pytest.mark.parametrize("shape", [(1, 1024, 1), (32, 32, 103), (64, 64, 200), (500, 1, 1), (1024, 1024, 3)])
@pytest.mark.parametrize("seconds", [20, 600])
def test_any_shape_is_planned(shape, seconds):
    problem = replace(COLOUR, task=Task(shape, 5), images=2000)
    plan = plan_for(seconds, (2,), CORE, problem)
    assert problem.space(plan.max_flops, plan.choices).starting_networks()
    assert 0 < plan.search_until_s < seconds


def gpu_plan(gpus, seconds, problem=COLOUR):
    return plan_for(seconds, (8,) * (gpus // 8) + (gpus % 8,), H100, problem, slots=4, on_gpus=True)


@pytest.mark.parametrize("seconds", [20 * MINUTE, 2 * HOUR, 24 * HOUR])
def test_more_gpus_buy_larger_networks(seconds):
    flops = [gpu_plan(gpus, seconds).max_flops for gpus in (1, 7, 63, 255)]
    assert all(larger > 1.15 * smaller for smaller, larger in pairwise(flops))


def test_gpus_share_a_training_only_where_one_would_limit_its_size():
    assert [gpu_plan(63, seconds).most_gpus for seconds in (MINUTE, 20 * MINUTE, 24 * HOUR)] == [1, 4, 1]


def test_the_resolution_grows_up_to_that_of_the_images():
    photographs = replace(COLOUR, task=Task((224, 224, 3), 5), images=3000, shrink_factor=96 / 224)
    on_cpu = plan_for(5 * MINUTE, (2,), CORE, photographs)
    plans = on_cpu, gpu_plan(1, HOUR, photographs), gpu_plan(63, HOUR, photographs)
    least, more, most = (plan.choices["resolution"][0] for plan in plans)
    assert 96 == least < more < most == 224
    extended = make_plan(photographs, Allocation((1,), HOUR), Measurements(H100), POLICY, on_cpu)
    assert {*on_cpu.choices["resolution"]} < {*extended.choices["resolution"]}


def test_few_images_are_cross_validated_if_there_is_time_to_spare():
    few = replace(COLOUR, images=800, can_cross_validate=True)
    ample, short = gpu_plan(4, HOUR, few), plan_for(5 * MINUTE, (2,), CORE, few)
    assert (ample.folds, ample.rungs, ample.search_steps, short.folds) == (5, 1, 625, None)
    for earlier in ample, short:
        assert (
            make_plan(few, Allocation((8,), HOUR), Measurements(H100), POLICY, earlier).folds == earlier.folds
        )


@pytest.mark.parametrize(
    ("problem", "share"),
    [
        (COLOUR, 0.15),
        (replace(COLOUR, images=2500, has_few_val_images=True), 0.15),
        (replace(COLOUR, images=2500), 0.5),
    ],
)
def test_a_search_that_could_not_rank_close_relatives_leaves_the_time_to_the_final_round(problem, share):
    plan = plan_for(40 * MINUTE, (2,), CORE, problem)
    assert plan.search_until_s / (40 * MINUTE) == pytest.approx(share)


def test_without_a_time_no_speed_matters():
    plans = [plan_for(None, (2,), speed, trials=50) for speed in (CORE, H100, None)]
    assert plans[0] == plans[1] == plans[2]
    assert (plans[0].search_steps, plans[0].search_until_s, plans[0].final_epochs) == (352, None, 10)


def test_an_extension_keeps_what_makes_fitnesses_compare():
    first = plan_for(2 * HOUR, (16,), CORE)
    later = make_plan(COLOUR, Allocation((1,), 2.1 * HOUR, None, 2 * HOUR), Measurements(CORE), POLICY, first)
    assert (later.search_steps, later.rungs, later.max_flops) == (
        first.search_steps,
        first.rungs,
        first.max_flops,
    )


def test_a_papers_space_is_not_sized():
    problem = replace(COLOUR, space_type=SPACES["metabuilder"], recipe=RECIPES["metabuilder"])
    plan = plan_for(HOUR, (4,), CORE, problem)
    assert (plan.max_flops, plan.search_until_s, plan.final_epochs, plan.choices) == (
        None,
        0.4 * HOUR,
        10,
        None,
    )


@pytest.mark.parametrize(
    ("pools", "needed", "batch", "expected"),
    [
        ((2,), 1, 128, (2, 1, 1)),
        ((2,), 2, 128, (1, 2, 1)),
        ((6, 6), 1, 128, (3, 4, 1)),
        ((4,), 1, 64, (2, 2, 1)),
        ((1,) * 256, 1, 128, (1, 256, 1)),
        ((1,), 4, 128, (1, 1, 4)),
    ],
)
def test_devices_are_grouped_for_the_final_round(pools, needed, batch, expected):
    final_round = FinalRound.on(Allocation(pools), needed, batch, POLICY)
    assert (final_round.group_size, final_round.parallel, final_round.rounds) == expected


def learning(epochs, found, **problem):
    return with_learning_choices(Plan(None, 40, None, epochs), replace(COLOUR, **problem), found, POLICY)


@pytest.mark.parametrize(
    ("images", "epochs", "largest_shift", "error", "expected"),
    [
        (50_000, 2, 4, 0.5, "wd(0.3) shift(0)"),
        (50_000, 20, 4, 0.5, "wd(0.3) shift(2)"),
        (50_000, 70, 4, 0.5, "wd(0.3) shift(4)"),
        (50_000, 12, 2, 0.03, "wd(0.3) shift(2) warp(0.15)"),
        (4000, 70, 1, 0.2, "wd(1.2) shift(1) cutout(11)"),
        (100, 70, 0, 0.5, "wd(2.4) shift(0)"),
    ],
)
def test_regularisation_grows_with_the_danger_of_overfitting(images, epochs, largest_shift, error, expected):
    tolerated = frozenset({"warp(0.15)", *(f"shift({size})" for size in (1, 2, 4) if size <= largest_shift)})
    choices = learning(epochs, Measurements(None, error, tolerated), images=images).choices
    first = {name: values[0] for name, values in choices.items()}
    assert first == parse(expected + " lr(0.01) flip(0)").learning.chosen()


def test_a_signal_is_shifted_along_its_length():
    assert shifts(Task((1, 256, 1), 3), POLICY) == [8, 16, 32]
    assert all(parse(f"gap shift({size})") for size in shifts(Task((1, 16_000, 1), 3), POLICY))


def test_nothing_is_erased_from_images_that_only_a_flip_leaves_their_labels():
    assert "cutout" not in learning(70, Measurements(None, 0.2, frozenset({"flip(1)"})), images=4000).choices


@pytest.mark.parametrize(("epochs", "rates"), [(15, [0.01, 0.005, 0.02]), (40, [0.01, 0.005])])
def test_short_trials_cannot_raise_the_rate_of_a_long_training(epochs, rates):
    assert learning(epochs, Measurements()).choices["lr"] == rates


@pytest.mark.parametrize(
    ("epochs", "judged", "searched", "final", "safe"),
    [
        (5, "tolerated", [0.5], 0.5, 0.5),
        (5, "undecided", [0], 0, 0),
        (5, "harmful", [0], 0, 0),
        (30, "undecided", [0], 0.5, 0),
        (30, "harmful", [0], 0, 0),
        (80, "harmful", [0, 0.5], 0, 0),
    ],
)
def test_flipping_is_safe_or_left_out_or_put_to_the_test(epochs, judged, searched, final, safe):
    flip = frozenset({"flip(1)"})
    found = Measurements(None, 0.5, ALL if judged == "tolerated" else ALL - flip)
    found = replace(found, undecided=flip) if judged == "undecided" else found
    plan = learning(epochs, found)
    augmentation = final_augmentation(plan, COLOUR, found, POLICY)
    assert plan.choices["flip"] == searched
    assert augmentation.added_to(parse("gap flip(0)")).learning.flip == final
    assert augmentation.without_unsafe(parse("gap flip(0.5)")).learning.flip == safe
    assert needs_judging(plan, COLOUR, found, POLICY) == (judged == "undecided")


def test_what_the_user_chose_is_not_put_to_the_test():
    problem, flip = replace(COLOUR, choices={"flip": [0.5]}), frozenset({"flip(1)"})
    plan, found = Plan(None, 40, None, 30), Measurements(None, 0.5, ALL - flip, flip)
    assert "flip" not in final_augmentation(plan, problem, found, POLICY).safe
    assert not needs_judging(plan, problem, found, POLICY)


@pytest.mark.parametrize("max_params", [None, 300_000])
@pytest.mark.parametrize("budget", [*BUDGETS][1:])
def test_the_baseline_costs_what_a_finalist_does(budget, max_params):
    problem = replace(COLOUR, limits=Limits(params=max_params))
    space = problem.space(plan_for(*BUDGETS[budget][:3], problem).max_flops)
    for finalist in space.starting_networks()[:4]:
        cost = space.cost(baseline_like(space.cost(finalist).flops, space, Learning()))
        assert (
            cost.flops == pytest.approx(space.cost(finalist).flops, rel=0.16)
            and cost.params <= space.max_params
        )
