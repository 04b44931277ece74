import pytest

from hpcnas.architecture import Task, parse
from hpcnas.architecture.blocks import Conv, Dense, MaxPool
from hpcnas.errors import InputError

MNIST = Task((28, 28, 1), 10)


def test_defaults_are_those_of_the_manual():
    architecture = parse("conv(32,k=3) maxpool(2) dense(128) lr(1e-3)")
    assert architecture.layers == (
        Conv(32, 3, 1, "same", "relu"),
        MaxPool(2, 2, "valid"),
        Dense(128, "relu", 0),
    )
    assert architecture.learning.lr == 0.001


@pytest.mark.parametrize(
    "text",
    [
        "conv(32,k=3) bn maxpool(2) conv(64,k=5,stride=2,act=tanh) dense(128,dropout=0.3) lr(1e-3)",
        "conv(64,k=3,pad=valid) maxpool(3,pad=same) conv(64,k=1) avgpool(7,stride=1) flatten lr(1e-10)",
        "convbn(24,k=3,pool=2) res(k=3) gap dropout(0.2) lr(2.5e-2) wd(0) flip(0.5) shift(10)",
        "gap warp(0.1) cutout(8)",
    ],
)
def test_text_comes_back_as_written(text):
    assert str(parse(text)) == text


@pytest.mark.parametrize(
    "typed",
    [
        " Conv( 32, K = 3 )\n MAXPOOL(2,stride=2)  LR(0.001) ",
        "conv(32), maxpool(2), lr(1E-3)",
        "lr(.001) conv(filters=32,k=3,act=relu,)maxpool (2)",
    ],
)
def test_other_spellings_mean_the_same(typed):
    assert str(parse(typed)) == "conv(32,k=3) maxpool(2) lr(1e-3)"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("conv(32", "brackets"),
        ("cnov(32)", "known words"),
        ("conv(k=3)", "needs its filters"),
        ("conv(0)", "whole number from 1"),
        ("conv(3.5)", "whole number"),
        ("conv(8,size=3)", "conv takes filters, k"),
        ("conv(8,k=3,k=5)", "twice"),
        ("conv(8,act=swirl)", "one of relu"),
        ("maxpool(2,stride=0)", "stride must"),
        ("dropout(1)", "from 0 to 0.99"),
        ("bn(3)", "no arguments"),
        ("lr(nan)", "lr must"),
        ("lr(1e-3) lr(1e-2)", "twice"),
        ("dense(8) conv(8)", "layer 2.*before flatten"),
        ("maxpool(7) maxpool(5)", "5x5 window is larger than the 4x4 map"),
        ("dense(1000000) dense(1000000)", "parameters; the limit"),
        ("bn " * 201, "201 layers"),
    ],
)
def test_mistakes_are_named(text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text).cost(MNIST)


def test_flops_count_a_multiply_and_an_add():
    assert parse("conv(4,k=3,stride=2)").cost(MNIST).flops == 2 * (14 * 14 * 4 * 9 + 14 * 14 * 4 * 10)
