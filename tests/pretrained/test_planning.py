"""How the backbones' time is planned, at the speed of a core that does 65 GFLOP/s."""

import math
from dataclasses import replace
from random import Random

import pytest

from hpcnas.architecture import Task, parse
from hpcnas.architecture.blocks import ResNet, VisionTransformer
from hpcnas.data.scaling import Scaling
from hpcnas.planning.inputs import Measurements
from hpcnas.pretrained.backbones import Pretrained
from hpcnas.pretrained.planning import Planner, Screened
from hpcnas.pretrained.space import BackboneSpace, parts_of
from hpcnas.spaces import Limits, Space
from hpcnas.training.metric_names import Precision


def planner(side, train, held_out, scores, limits=Limits(), devices=2, speed=65e9):  # noqa: B008
    within, screened = Space(Task((side, side, 3), 10), limits), []
    for block, score, images in zip((VisionTransformer(12), ResNet(4)), scores, (250, 1500), strict=True):
        space = BackboneSpace(Pretrained(block.word, block, {}, Scaling((0,), (1,)), (224, 224)), within)
        screened += [Screened(space, score, True, images, Precision(images), 1 / speed)] * bool(space.sizes)
    return Planner(screened, train, held_out, devices, min(devices, 4) ** 0.8, Measurements())


def test_a_few_thousand_photographs_get_a_frozen_transformer_at_the_resolution_that_the_time_allows():
    photographs = planner(200, 2600, 1000, (0.93, 0.85))
    plans = [photographs.plan(seconds) for seconds in (150, 250, 500)]
    sides = [parts_of(plan.frozen[0][1])[0][0] for plan in plans]
    assert [plan.frozen[0][0] for plan in plans] == ["vit"] * 3 and sides[0] < sides[1] < sides[2] == 224
    assert not plans[1].tuned


def test_with_too_little_time_the_transformer_still_gets_a_part_of_the_photographs():
    plan = planner(200, 2600, 1000, (0.93, 0.85), devices=1).plan(95)
    assert [name for name, _ in plan.frozen] == ["vit"] and not plan.tuned and plan.frozen_s == 95


def test_ways_to_fine_tune_are_not_compared_where_the_time_allows_only_a_few_epochs():
    own = planner(32, 45_000, 15_000, (0.65, 0.7), speed=150e9)
    assert not own.trial_s(own.plan(540).tuned, 540)


def test_no_backbone_is_planned_whose_held_out_images_alone_would_overrun_the_time():
    plan = planner(32, 45_000, 15_000, (0.65, 0.7), devices=1).plan(30)
    assert not (plan.frozen or plan.tuned)


def test_fine_tuned_networks_average_flipped_views_unless_their_cost_matters():
    flipping = replace(planner(32, 45_000, 15_000, (0.65, 0.7)), found=Measurements(tolerated={"flip(1)"}))
    assert "tta(2)" in flipping.plan(540).tuned[0][1]
    assert "tta" not in replace(flipping, prediction_cost_matters=True).plan(540).tuned[0][1]


def test_many_small_images_get_a_fine_tuned_resnet():
    plan = planner(32, 45_000, 15_000, (0.65, 0.7)).plan(540)
    name, text = plan.tuned[0]
    assert not plan.frozen and name == "resnet" and text.startswith("resize(64,64) resnet(depth=3,tune=2)")


def test_a_backbone_that_is_clearly_behind_gets_no_time():
    plan = planner(105, 3500, 1400, (0.1, 0.57)).plan(250)
    assert {name for name, _ in plan.frozen + plan.tuned} == {"resnet"}


def test_a_large_budget_compares_last_layers_adapters_and_everything():
    gpus = planner(200, 2600, 1000, (0.93, 0.85), devices=4, speed=2e13)
    plan = gpus.plan(1800)
    ways = {(block.tune, block.rank) for _, block in (parts_of(text) for _, text in plan.tuned)}
    assert plan.frozen and ways == {(4, 0), (12, 8), (13, 0)} and gpus.trial_s(plan.tuned, 1700)


@pytest.mark.parametrize("seed", range(20))
def test_every_plan_has_a_network_and_keeps_the_limits(seed):
    random = Random(seed)
    limits = Limits(random.choice([None, 1e6, 8e6]), random.choice([None, 2e8, 3e9]))
    side, train, scores = (
        random.choice([8, 32, 500]),
        random.choice([20, 3000, 10**6]),
        (random.random(), 0.5),
    )
    own = planner(side, train, train // 5, scores, limits, random.choice([1, 64]))
    seconds = random.choice([0, 60, 10**4, math.inf])
    plan = own.plan(seconds)
    assert (plan.frozen or plan.tuned or seconds <= 10**4) and plan.frozen_s <= seconds
    heads = [head for name, text in plan.frozen for head in own.named(name).space.heads(text, True)]
    for network in (*heads, *(parse(text) for _, text in plan.tuned)):
        cost = network.cost(Task((side, side, 3), 10))
        assert cost.params <= (limits.params or math.inf) and cost.flops <= (limits.flops or math.inf)
