"""Eager PyTorch, channels-last, with the data on the device and fused optimisers."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional

from benchmarks.throughput.workload import Images, muon_direction, rates, slices
from hpcnas.architecture import Architecture, Task, blocks
from hpcnas.architecture.blocks.attention import DotProducts
from hpcnas.architecture.geometry import Window
from hpcnas.training.recipes import MUON_MOMENTUM

ACTIVATIONS = {
    "relu": torch.relu_,
    "leaky_relu": partial(functional.leaky_relu_, negative_slope=0.1),
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "hard_sigmoid": lambda x: functional.hardsigmoid(1.2 * x),
    "gelu": functional.gelu,
    "silu": functional.silu,
    "linear": lambda x: x,
}


class Function(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.forward = forward


class Joined(nn.Module):
    """Gives its input to several modules, and their results to a function."""

    def __init__(self, join, *branches):
        super().__init__()
        self.join, self.branches = join, nn.ModuleList(branches)

    def forward(self, x):
        return self.join(x, *(branch(x) for branch in self.branches))


class Skipped(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def padding(shape, size, stride, pad):
    """The padding that a layer can do itself, and any uneven padding that has to come before it."""
    totals = [sum(Window(side, size, stride, pad).padding) for side in shape[:2]]
    if not any(total % 2 for total in totals):
        return [total // 2 for total in totals], None
    return 0, [width for total in reversed(totals) for width in (total // 2, total - total // 2)]


def convolution(shape, filters, size, stride, pad, bias, dilation=1, groups=1):
    own, uneven = padding(shape, (size - 1) * dilation + 1, stride, pad)
    return [
        *([nn.ZeroPad2d(uneven)] if uneven else []),
        nn.Conv2d(shape[2], filters, size, stride, own, dilation, groups, bias),
    ]


def tile_max(tile):
    return [nn.MaxPool2d(tile, ceil_mode=True)] if tile != (1, 1) else []


class SharedOverParts(nn.Module):
    def __init__(self, block, shape):
        super().__init__()
        self.grid, self.part, self.merge = block.grid(shape), block.part(shape), block.merge
        self.body = chained(block.body, self.part)

    def forward(self, x):
        (rows, columns, _), (height, width, channels) = self.grid, self.part
        strips = x[:, :, : rows * height, : columns * width].split(height, 2)
        parts = [
            part for strip in strips for tile in strip.split(width, 3) for part in tile.split(channels, 1)
        ]
        results = self.body(torch.cat(parts).contiguous(memory_format=torch.channels_last)).split(len(x))
        return sum(results) if self.merge == "sum" else torch.cat(results, 1)


def attend(heads, x):
    batch, _, height, width = x.shape
    queries, keys, values = (
        x.permute(0, 2, 3, 1).reshape(batch, height * width, 3, heads, -1).permute(2, 0, 3, 1, 4)
    )
    y = functional.scaled_dot_product_attention(queries, keys, values)
    return y.transpose(1, 2).reshape(batch, height, width, -1).permute(0, 3, 1, 2)


def chained(chain, shape):
    placed = Architecture(chain.blocks).place(Task(shape, 2))[:-1]
    return nn.Sequential(*(module for layer, entering, _ in placed for module in modules(layer, entering)))


def modules(layer, shape):
    match layer:
        case blocks.Conv(filters, size, stride, pad, act):
            return [*convolution(shape, filters, size, stride, pad, True), Function(ACTIVATIONS[act])]
        case blocks.ConvBn(filters, size, stride, pool, dilation, groups, act):
            pooling = [nn.MaxPool2d(pool)] if pool > 1 else []
            rest = [nn.BatchNorm2d(filters), Function(ACTIVATIONS[act])]
            return [
                *convolution(shape, filters, size, stride, "same", False, dilation, groups),
                *pooling,
                *rest,
            ]
        case blocks.Depthwise(size):
            return modules(blocks.ConvBn(shape[2], size, groups=shape[2]), shape)
        case blocks.SkipConnection():
            return [Skipped(chained(layer.branch(shape), shape))]
        case blocks.Branches(left, right):
            return [Joined(lambda _, *both: torch.cat(both, 1), chained(left, shape), chained(right, shape))]
        case blocks.SqueezeExcite():
            return [Joined(lambda x, gate: x * gate[:, :, None, None], chained(layer.gate(shape), shape))]
        case blocks.Mixer():
            across = nn.Sequential(
                nn.Flatten(2), nn.Linear(*[shape[0] * shape[1]] * 2), nn.ReLU(inplace=True)
            )
            return [Joined(lambda x, mixed: x + mixed.view_as(x), across)]
        case DotProducts(heads):
            return [Function(partial(attend, heads))]
        case blocks.LayerNorm("channels"):
            return [Function(lambda x: functional.layer_norm(x.movedim(1, -1), shape[2:]).movedim(-1, 1))]
        case blocks.LayerNorm():
            return [nn.InstanceNorm2d(shape[2])]
        case blocks.Resize(height, width):
            return [
                Function(
                    partial(functional.interpolate, size=(height, width), mode="bilinear", antialias=True)
                )
            ]
        case blocks.Conv1d(filters, size, _, pool):
            line = nn.Conv2d(shape[2], filters, layer.window(size), padding="same", bias=False)
            return [line, *tile_max(layer.window(pool)), nn.BatchNorm2d(filters), nn.ReLU(inplace=True)]
        case blocks.RegionMax():
            return tile_max(layer.tile(shape))
        case blocks.Fold(side):
            order, folded = (0, 3, 2, 1) if side == "height" else (0, 2, 3, 1), layer.output(shape)
            return [Function(lambda x: x.permute(order).reshape(-1, *folded).permute(0, 3, 1, 2))]
        case blocks.Shared():
            return [SharedOverParts(layer, shape)]
        case blocks.DenseBn(units, rate):
            linear = nn.Linear(blocks.Flatten().output(shape)[0], units, bias=False)
            rest = [nn.BatchNorm1d(units), nn.ReLU(inplace=True), *modules(blocks.Dropout(rate), shape)]
            return [*modules(blocks.Flatten(), shape), linear, *rest]
        case blocks.Residual():
            return [Skipped(*modules(layer.half(shape), shape), *modules(layer.half(shape), shape))]
        case blocks.MaxPool(size, stride, pad):
            own, uneven = padding(shape, size, stride, pad)
            return [
                *([nn.ConstantPad2d(uneven, -torch.inf)] if uneven else []),
                nn.MaxPool2d(size, stride, own),
            ]
        case blocks.AvgPool(size, stride, pad):
            own, uneven = padding(shape, size, stride, pad)
            if not uneven:
                return [nn.AvgPool2d(size, stride, own, count_include_pad=False)]
            pool = nn.Sequential(nn.ZeroPad2d(uneven), nn.AvgPool2d(size, stride))
            inside = pool(torch.ones(1, 1, *shape[:2]))
            return [pool, Function(lambda x: x / inside.to(x))]
        case blocks.GlobalAvgPool():
            return [Function(lambda x: x.mean((2, 3)))]
        case blocks.Flatten():
            return [Function(lambda x: x.permute(0, 2, 3, 1).flatten(1))] if len(shape) > 1 else []
        case blocks.BatchNorm():
            return [nn.BatchNorm2d(shape[-1])]
        case blocks.Dropout(rate):
            return [nn.Dropout(rate)] if rate else []
        case blocks.Dense(units, act, rate):
            linear = nn.Linear(blocks.Flatten().output(shape)[0], units)
            dropout = modules(blocks.Dropout(rate), shape)
            return [*modules(blocks.Flatten(), shape), linear, Function(ACTIVATIONS[act]), *dropout]


class Muon(torch.optim.Optimizer):
    """Follows autocast. PyTorch's own takes no kernels, and always uses bfloat16, which many CPUs emulate."""

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                state = self.state[weight]
                momentum = state["momentum"] = weight.grad.add(state.get("momentum", 0), alpha=MUON_MOMENTUM)
                update = weight.grad.add(momentum, alpha=MUON_MOMENTUM).movedim(1, -1)
                direction = muon_direction(update.flatten(1)).reshape(update.shape).movedim(-1, 1)
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(direction, alpha=group["lr"])


def optimisers(model, recipe):
    if recipe.optimiser == "rmsprop":
        return [torch.optim.RMSprop(model.parameters(), alpha=0.9, eps=1e-7, foreach=True)]
    if recipe.optimiser == "adam":
        return [torch.optim.Adam(model.parameters(), eps=1e-7, fused=True)]
    *hidden, output = (weight for weight in model.parameters() if weight.ndim > 1)
    vectors = {"params": [weight for weight in model.parameters() if weight.ndim == 1], "weight_decay": 0}
    adam = torch.optim.AdamW([{"params": [output]}, vectors], weight_decay=recipe.wd, fused=True)
    return [Muon(hidden, {"weight_decay": recipe.wd}), adam]


def contender(data, recipe, steps, gpu, bfloat16=False, compiled=False):
    if bfloat16 and not gpu and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return None
    images, device = Images(data, recipe, steps), "cuda" if gpu else "cpu"
    x, val_x = (torch.from_numpy(each).to(device).permute(0, 3, 1, 2) for each in (images.x, images.val_x))
    y = torch.from_numpy(images.y).long().to(device)
    precision = partial(torch.autocast, device, torch.bfloat16, bfloat16)
    torch.set_flush_denormal(True)  # as XLA does: they are slow
    torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports a great deal

    def train(architecture, stepped):
        own = recipe.overridden(architecture.learning)
        placed = architecture.place(images.task)
        model = nn.Sequential(*(module for each in placed for module in modules(each.layer, each.input)))
        model.to(device, memory_format=torch.channels_last)
        descents = optimisers(model, own)
        if compiled:  # after a few networks it would give up, and run them eagerly
            torch.compiler.reset()
        forward = torch.compile(model, dynamic=False) if compiled else model
        for part, rate in zip(slices(len(x), own.batch), rates(own, steps), strict=True):
            with precision():
                loss = functional.cross_entropy(forward(x[part]), y[part], label_smoothing=own.smoothing)
            loss.backward()
            for descent in descents:
                for group in descent.param_groups:
                    group["lr"] = rate
                descent.step()
                descent.zero_grad()
            stepped(loss.item)
        model.eval()
        with torch.inference_mode(), precision():
            answers = torch.cat([model(val_x[part]).argmax(1) for part in slices(len(val_x), own.batch)])
        return (answers.cpu().numpy() == images.val_y).mean()

    return train


bfloat16_contender = partial(contender, bfloat16=True)
compiled_contender = partial(contender, compiled=True)
