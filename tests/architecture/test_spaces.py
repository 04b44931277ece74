from collections import Counter, defaultdict
from itertools import pairwise
from random import Random
from statistics import median

import pytest

from hpcnas.architecture import Task, blocks, parse
from hpcnas.spaces import SPACES, Choices, Limits
from hpcnas.spaces.default import DefaultSpace, usual_flops
from hpcnas.spaces.rewrites import family_of
from hpcnas.spaces.stages import Design

CIFAR = Task((32, 32, 3), 10)
TASKS = [CIFAR, Task((28, 28, 1), 10), Task((5, 40, 2), 3), Task((1, 64, 1), 2), Task((224, 160, 3), 1000)]


def admitted(space, count, seed=0):
    """Samples, mutants and crosses, as a search meets them."""
    random, found = Random(seed), []
    while len(found) < count:
        drawn = space.sample(random)
        if len(found) > 5 and random.random() < 0.8:
            drawn = space.mutate(space.crossover(*random.sample(found, 2), random), random)
        drawn = space.canonical(drawn)
        found += [drawn] * space.admits(drawn)
    return found


@pytest.mark.parametrize("name", SPACES)
@pytest.mark.parametrize("task", TASKS)
def test_admitted_networks_fit_the_task_and_the_limits(name, task):
    space = SPACES[name](task, Limits(params=300_000, flops=40e6, layers=12))
    for architecture in admitted(space, 40):
        assert parse(str(architecture)) == architecture == space.canonical(architecture)
        cost = architecture.cost(task)
        assert cost.params <= 300_000 and cost.flops <= 40e6 and len(architecture.layers) < 12


@pytest.mark.parametrize("task", TASKS)
def test_default_samples_adapt_to_the_images(task):
    space, random = SPACES["default"](task), Random(0)
    assert sum(space.admits(space.sample(random)) for _ in range(50)) >= 40


@pytest.mark.parametrize("task", [CIFAR, Task((8, 8, 1), 3)])
def test_default_samples_do_not_run_out(task):
    space, random = SPACES["default"](task), Random(0)
    assert len({space.sample(random) for _ in range(1000)}) > 300


def test_default_space_has_every_kind_of_layer():
    words = {layer.word for each in admitted(SPACES["default"](CIFAR), 1500) for layer in each.layers}
    assert words == {word for word, kind in blocks.BLOCKS.items() if kind.frequency} | {"resize"}


@pytest.mark.parametrize(
    ("shape", "first_words"),
    [
        ((32, 32, 3), ["shared", "fold", "fold", "shared"]),
        ((27, 18, 1), ["fold", "fold"]),
        ((1, 500, 3), ["shared", "conv1d"]),
        ((500, 1, 1), ["conv1d"]),
        ((4, 4, 1), []),
    ],
)
def test_the_families_that_suit_the_images_follow_the_first_starting_network(shape, first_words):
    space = DefaultSpace(Task(shape, 5))
    others = space.other_families()
    assert [network.layers[0].word for network in others] == ["convbn", *first_words]
    assert space.starting_networks()[1 : 1 + len(others)] == others and all(map(space.admits, others))


def test_one_mutation_leads_from_a_plain_network_to_other_families_of_about_its_cost():
    space, random = DefaultSpace(CIFAR), Random(0)
    parent = space.canonical(parse("convbn(24,pool=2) convbn(48,pool=2) res convbn(96,pool=2) res regionmax"))
    mutants = filter(space.admits, (space.canonical(space.mutate(parent, random)) for _ in range(400)))
    ratios = defaultdict(list)
    for mutant in mutants:
        ratios[mutant.layers[0].word].append(space.cost(mutant).flops / space.cost(parent).flops)
    assert all(0.5 < median(ratios[word]) < 1.5 for word in ("shared", "resize"))
    assert 0.1 < median(ratios["fold"]) < 1  # its FLOPs understate its optimiser's work


def test_each_family_that_no_network_belongs_to_gets_one_mutant():
    space = DefaultSpace(CIFAR)
    starting = space.starting_networks()

    def families(networks):
        mutants = space.mutants_of_new_families(starting[0], networks, Random(0))
        assert all(space.admits(mutant) for mutant in mutants)
        return [family_of(mutant.layers) for mutant in mutants]

    assert families(starting[:1]) == ["height", "width", "channels", "rows", "columns", "quarters"]
    assert families(starting) == ["rows", "columns"]


@pytest.mark.parametrize("shape", [(27, 18, 1), (9, 9, 1), (96, 96, 3)])
def test_a_sequence_is_read_by_two_convolutions_at_least(shape):
    lines = [str(network) for network in DefaultSpace(Task(shape, 5)).other_families()]
    assert min(line.count("conv1d") for line in lines if "fold" in line) >= 2


@pytest.mark.parametrize(("side", "last"), [(28, 7), (32, 4), (96, 6), (224, 7)])
def test_the_first_starting_network_pools_no_map_of_seven_pixels_a_side(side, last):
    task = Task((side, side, 1), 10)
    *_, pooling, _ = DefaultSpace(task).starting_networks()[0].place(task)
    assert pooling.input[:2] == (last, last)


def test_networks_start_at_the_first_chosen_resolution():
    space = DefaultSpace(Task((224, 168, 3), 5), Limits(choices=Choices(resolution=(96, 64))))
    assert {str(network.layers[0]) for network in space.starting_networks()} == {"resize(96,72)"}


@pytest.mark.parametrize("flops", [6e4, 1e6, 2e7, 2.7e8, 2e9])
def test_the_first_starting_network_is_a_plain_one_under_any_limit(flops):
    first = DefaultSpace(Task((8, 8, 1), 3), Limits(flops=flops)).starting_networks()[0]
    assert first.layers[0].word == "convbn" and (flops < 1e6 or first.layers[-1].word == "gap")


def test_metabuilder_has_the_actions_of_table_1():
    space = SPACES["metabuilder"](CIFAR)
    counts = Counter(layer.word for layer in space.vocabulary)
    assert counts == {"conv": 45, "maxpool": 9, "avgpool": 9, "dense": 4, "bn": 1, "flatten": 1}
    assert (len(space.learning_rates), space.learning_rates[0], space.learning_rates[-1]) == (10, 0.1, 1e-10)


def test_metabuilder_adds_every_kind_of_layer_equally_often():
    space, random = SPACES["metabuilder"](CIFAR), Random(0)
    counts = Counter(space.random_layer(False, random).word for _ in range(2000))
    assert counts == pytest.approx(dict.fromkeys(["conv", "maxpool", "avgpool", "bn"], 500), abs=60)


@pytest.mark.parametrize("limit", [3, 7, 10])
def test_metabuilder_keeps_its_placement_rules(limit):
    found = admitted(SPACES["metabuilder"](CIFAR, Limits(layers=limit)), 100)
    assert max(len(each.layers) + 1 for each in found) == limit
    for architecture in found:
        words = [layer.word.removeprefix("max").removeprefix("avg") for layer in architecture.layers]
        flatten = words.index("flatten")
        assert (
            words[0] == "conv" and "dense" not in words[:flatten] and set(words[flatten + 1 :]) <= {"dense"}
        )
        assert not {("pool", "pool"), ("bn", "bn")} & set(pairwise(words))
        assert architecture.learning.lr


def test_evolution_starts_with_one_to_three_layers_a_part_and_grows():
    space, random = SPACES["async-evolution"](CIFAR), Random(0)
    samples = [space.sample(random).layers for _ in range(600)]
    dense = [sum(isinstance(layer, blocks.Dense) for layer in each) for each in samples]
    features = [len(each) - count for each, count in zip(samples, dense, strict=True)]
    assert set(dense) == set(features) == {1, 2, 3}
    convolutions = sum(isinstance(layer, blocks.Conv) for each in samples for layer in each)
    assert convolutions / sum(features) == pytest.approx(0.7, abs=0.04)
    assert max(len(each.layers) for each in admitted(space, 300)) > 6


def test_evolution_leaves_out_a_pool_larger_than_its_map():
    space = SPACES["async-evolution"](Task((28, 28, 1), 10))
    tidied = space.canonical(parse("maxpool(3) maxpool(3) maxpool(2) maxpool(2) conv(10) dense(10)"))
    assert tidied == parse("maxpool(3) maxpool(3) maxpool(2) conv(10) dense(10)")


def test_crossover_cuts_each_part_separately():
    space, random = SPACES["async-evolution"](CIFAR), Random(0)
    first, second = (
        parse("conv(11) conv(12) dense(13) dense(14)"),
        parse("conv(21) conv(22) dense(23) dense(24)"),
    )
    children = {str(space.crossover(first, second, random)) for _ in range(300)}
    features = ["conv(11)", "conv(11) conv(22)", "conv(11) conv(12)", "conv(11) conv(12) conv(22)"]
    dense = ["dense(13)", "dense(13) dense(24)", "dense(13) dense(14)", "dense(13) dense(14) dense(24)"]
    assert children == {str(parse(f"{head} {tail}")) for head in features for tail in dense}


@pytest.mark.parametrize("name", SPACES)
def test_a_child_says_which_of_its_parents_layers_each_of_its_own_came_from(name):
    space, random = SPACES[name](CIFAR), Random(0)
    for parent, other in pairwise(admitted(space, 60)):
        mutant, cross = space.mutate(parent, random), space.crossover(parent, other, random)
        for child in (mutant, cross):
            kept = [source for source in child.origin.sources if source is not None]
            assert child.origin.parent is parent and kept == sorted(set(kept))
        sources = zip(mutant.layers, mutant.origin.sources, strict=True)
        changed = sum(source is None or layer != parent.layers[source] for layer, source in sources)
        dropped = len(set(range(len(parent.layers))) - set(mutant.origin.sources))
        assert max(changed, dropped) <= 1 or name == "default"  # which also rewrites whole networks
        for layer, source in zip(cross.layers, cross.origin.sources, strict=True):
            assert layer in other.layers if source is None else layer == parent.layers[source]


def test_origins_follow_layers_that_the_canonical_form_merges():
    parent = parse("convbn(8) dropout(0.1) maxpool(2) convbn(16)")
    shorter = parent.child((place, parent.layers[place]) for place in (0, 2, 3))
    merged = DefaultSpace(CIFAR).canonical(shorter)
    assert merged.layers == parse("convbn(8,pool=2) convbn(16)").layers
    assert merged.origin.earlier() == (parent, (0, 3))


def test_mutations_change_add_and_delete_as_two_to_one_to_one():
    space, random = SPACES["async-evolution"](CIFAR), Random(0)
    parent = parse("conv(11) maxpool(2) dense(13)")
    lengths = Counter(len(space.mutate(parent, random).layers) for _ in range(4000))
    assert [lengths[length] / 4000 for length in (3, 4, 2)] == pytest.approx([0.5, 0.25, 0.25], abs=0.03)


@pytest.mark.parametrize(
    "shape",
    [
        *[(1, 1024, 1), (500, 1, 1), (1, 100_000, 3), (3, 5000, 2), (1, 1, 200), (1, 1, 1), (4, 4, 1)],
        *[(32, 32, 103), (64, 64, 200), (7, 7, 2048), (1024, 1024, 3), (4096, 4096, 4), (512, 512, 224)],
    ],
)
def test_the_default_space_serves_images_of_any_shape(shape):
    task, random = Task(shape, 5), Random(0)
    space = DefaultSpace(task)
    assert len(space.starting_networks()) >= 3
    assert sum(space.admits(space.sample(random)) for _ in range(20)) >= 15
    assert DefaultSpace(task, Limits(flops=0.3 * usual_flops(task))).widest(Design((1,), 1.7))
