"""The random Fourier features with which a backbone can end."""

from hpcnas.architecture.block import Array, Block, Graph, Module
from hpcnas.architecture.geometry import Shape

COMPONENTS = 256  # measured: twice as many gained nothing


class FourierFeatures(Block):
    """Computes cos(x @ projection @ frequencies + phases) (Rahimi and Recht, 2007).

    A linear layer on these approximates a kernel machine, but holds no training image's features.
    """

    units: int

    def shapes(self, shape: Shape) -> dict[str, Shape]:
        return {
            "projection": (shape[-1], COMPONENTS),
            "frequencies": (COMPONENTS, self.units),
            "phases": (self.units,),
        }

    def output(self, shape: Shape) -> Shape:
        return (self.units,)

    def params(self, shape: Shape) -> int:
        return self.flops(shape) // 2 + self.units

    def flops(self, shape: Shape) -> int:
        return 2 * COMPONENTS * (shape[-1] + self.units)

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        import flax.linen as nn
        import jax.numpy as jnp

        projection, frequencies, phases = (
            module.param(name, nn.initializers.normal(shape[0] ** -0.5), shape)
            for name, shape in self.shapes(x.shape[1:]).items()
        )
        return jnp.cos(x @ projection @ frequencies + phases)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        projection, frequencies, phases = map(graph.weight, self.shapes(shape))
        x = graph.node("MatMul", graph.node("MatMul", x, projection), frequencies)
        return graph.node("Cos", graph.node("Add", x, phases))
