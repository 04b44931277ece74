"""The table that the describe command prints."""

from hpcnas.architecture.network import Architecture, Task


def layer_table(architecture: Architecture, task: Task) -> str:
    """Lists each layer's output shape, parameters and FLOPs."""
    total, placed = architecture.cost(task), architecture.place(task)
    names = [*map(str, architecture.layers), "output"]
    rows = [("layer", "shape", "parameters", "FLOPs"), ("input", "x".join(map(str, task.shape)), "", "")]
    for name, layer in zip(names, placed, strict=True):
        rows.append(
            (name, "x".join(map(str, layer.output)), f"{layer.cost.params:,}", f"{layer.cost.flops:,}")
        )
    rows.append(("total", "", f"{total.params:,}", f"{total.flops:,}"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]).rstrip()
        for row in rows
    ]
    return "\n".join(lines + [f"learning: {architecture.learning}"] * bool(architecture.learning.chosen()))
