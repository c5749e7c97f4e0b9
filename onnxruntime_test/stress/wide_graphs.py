"""Seeded random graphs over many operators and their attributes, with shapes that vary."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from onnxruntime_test.stress import cases
from onnxruntime_test.stress.graph_builder import Value, require
from onnxruntime_test.stress.random_graphs import RandomGraph

NODES = 24
SMOOTH = ["Atan", "Asinh", "Celu", "Cos", "Cosh", "Elu", "Erf", "HardSigmoid", "HardSwish", "Mish"]
SMOOTH += ["Selu", "Sinh", "Softplus", "Softsign"]
STEPPED = ["Ceil", "Floor", "Round", "Shrink", "Sign", "ThresholdedRelu"]
REDUCTIONS = ["L1", "L2", "LogSumExp", "Min", "Prod", "SumSquare"]


class WideGraph(RandomGraph):
    def one_of(self, *choices: Any) -> Any:
        return self.random.choice(choices)

    def flag(self) -> int:
        return self.random.randrange(2)

    def some(self, count: int, least: int, most: int) -> list[int]:
        return [self.random.randint(least, most) for _ in range(count)]

    def omitted(self) -> Value:
        nothing: list[Any] = [None] * self.data_sets
        return Value("", nothing, nothing)

    def filled(self, suits: Callable[[Value], object] = lambda x: True, most: int = 2000) -> Value:
        """onnx.reference is slow on large tensors, and often wrong on empty ones."""
        return self.pick(lambda x: x.rank and all(0 < a.size <= most for a in x.plain) and suits(x))

    def image(self, most: int = 2000) -> tuple[Value, int]:
        """[batch, channels, one to three more axes], and its fixed number of channels."""
        x = self.filled(lambda x: 2 <= x.rank <= 5 and x.dims[-1], most)
        if x.rank < 3 or (x.rank < 5 and self.chance(0.5)):
            x = self.op("Unsqueeze", x, self.constant([1]))
        x = self.op("Transpose", x, perm=[0, x.rank - 1, *range(1, x.rank - 1)])
        return x, x.sizes[1][0]

    # Steps.

    def function(self) -> None:
        x = self.filled()
        match self.random.randrange(5):
            case 0:
                self.op(self.one_of(*STEPPED), self.filled(lambda x: x.exact))
            case 1:
                positive = self.op("Add", self.op("Abs", x), self.constant(1.5, np.float32))
                self.op(self.one_of("Acosh", "Log", "Reciprocal", "Sqrt"), positive)
                self.op(self.one_of("Div", "Mean", "PRelu"), x, positive)
            case 2:
                self.op("Clip", x, *(self.constant(bound, np.float32) for bound in (-0.5, 0.75)))
            case _:
                self.op(self.one_of(*SMOOTH), x)

    def integers(self) -> None:
        whole = self.op("Cast", self.filled(lambda x: x.exact), to=onnx.TensorProto.INT32)
        operator = self.one_of("Mod", "BitwiseAnd", "BitwiseXor", "Equal", "LessOrEqual", "Pow")
        result = self.op(operator, whole, self.constant(self.one_of(2, 3), np.int32))
        self.op("Cast", result, to=onnx.TensorProto.FLOAT)

    def fold(self) -> None:
        x = self.filled()
        axes = self.random.sample(range(-x.rank, 0), self.random.randint(1, x.rank))
        match self.random.randrange(4):
            case 0:
                axis = self.constant(axes[0])
                self.op("CumSum", x, axis, exclusive=self.flag(), reverse=self.flag())
            case 1:
                self.op("LogSoftmax", x, axis=axes[0])
            case _:
                operator = f"Reduce{self.one_of(*REDUCTIONS)}"
                self.op(operator, x, self.constant(axes), keepdims=self.flag())

    def select(self) -> None:
        x = self.filled(lambda x: x.exact)
        axis = self.axis(x)
        if self.chance(0.5):
            count = self.constant([self.random.randint(1, min(x.sizes[axis]))])
            _, places = self.multi_op("TopK", [x, count], 2, axis=axis, largest=self.flag())
        else:
            operator = self.one_of("ArgMax", "ArgMin")
            places = self.op(operator, x, axis=axis, select_last_index=self.flag())
        picked = self.op("GatherElements", x, places, axis=axis)
        reduction = self.one_of("none", "add", "mul", "max")
        require(x.rank < 5)  # onnx.reference scatters no further.
        self.op("ScatterElements", x, places, self.unary(picked), axis=axis, reduction=reduction)

    def rearrange(self) -> None:
        x = self.filled()
        match self.random.randrange(4):
            case 0:
                self.op("Tile", x, self.constant(self.some(x.rank, 1, 2)))
            case 1:
                require(x.rank > 1)
                self.op("Trilu", x, self.constant(self.random.randint(-2, 2)), upper=self.flag())
            case 2:
                sizes = self.constant(self.some(1, 1, 9))
                self.op("CenterCropPad", x, sizes, axes=[self.axis(x)])
            case _:
                mode = self.one_of("constant", "edge", "reflect")
                most = [min(2, min(sizes) - 1) if mode == "reflect" else 2 for sizes in x.sizes]
                pads = [self.random.randint(0, each) for each in most * 2]
                self.op("Pad", x, self.constant(pads), mode=mode)

    def convolve(self) -> None:
        x, channels = self.image()
        axes = x.rank - 2
        kernel, pads = self.some(axes, 1, 3), self.some(2 * axes, 1, 2)
        window: dict[str, Any] = {"strides": self.some(axes, 1, 2)}
        scale = (channels * 3**axes) ** -0.5
        if self.chance(0.3):
            require(max(array.size for array in x.plain) <= 400)
            weight = self.weight(channels, 2, *kernel, scale=scale)
            self.op("ConvTranspose", x, weight, self.weight(2), **window)
            return
        groups = self.one_of(1, 1, channels, 2 - channels % 2)
        filters = groups * self.one_of(1, 3)
        weight = self.weight(filters, channels // groups, *kernel, scale=scale)
        y = self.op("Conv", x, weight, self.weight(filters), group=groups, pads=pads, **window)
        if self.chance(0.5):
            variance = self.constant(self.numbers.uniform(0.5, 2, filters), np.float32)
            self.op("BatchNormalization", y, *(self.weight(filters) for _ in range(3)), variance)

    def pool(self) -> None:
        x, _ = self.image(400)
        kernel = [self.random.randint(1, min(3, *sizes)) for sizes in x.sizes[2:]]
        window: dict[str, Any] = {"kernel_shape": kernel, "strides": self.some(len(kernel), 1, 2)}
        match self.random.randrange(3):
            case 0:
                self.op("GlobalAveragePool", x)
            case 1:
                self.op("MaxPool", x, **window)
            case _:
                pads = [self.random.randrange(size) for size in kernel * 2]
                self.op("AveragePool", x, pads=pads, count_include_pad=self.flag(), **window)

    def rescale(self) -> None:
        x, channels = self.image()
        match self.random.randrange(3):
            case 0:
                scale, bias = self.weight(channels), self.weight(channels)
                self.op("InstanceNormalization", x, scale, bias, epsilon=0.05)
            case 1:
                require(x.rank == 4 and channels % 4 == 0)
                y = self.op("DepthToSpace", x, blocksize=2, mode=self.one_of("DCR", "CRD"))
                self.op("SpaceToDepth", self.unary(y), blocksize=2)
            case _:
                self.op("LpNormalization", x, axis=1, p=2)

    def resize(self) -> None:
        x = self.filled(lambda x: x.rank <= 3, 120)
        scales = np.ones(x.rank)
        scales[self.axis(x)] = self.one_of(1.5, 2, 3)
        self.op(
            "Resize",
            x,
            self.omitted(),
            self.constant(scales, np.float32),
            mode=self.one_of("nearest", "linear", "cubic"),
            coordinate_transformation_mode=self.one_of("half_pixel", "asymmetric"),
        )

    def product(self) -> None:
        x = self.filled(lambda x: 2 <= x.rank <= 4 and x.dims[-1])
        width = x.sizes[-1][0]
        weight = self.weight(5, width, scale=width**-0.5)
        if x.rank == 2:
            self.op("Gemm", x, weight, self.weight(5), transB=1, alpha=0.5, beta=2.0)
        else:
            letters = "abc"[: x.rank - 1]
            kept = self.random.sample(f"{letters}n", self.random.randint(1, x.rank))
            self.op("Einsum", x, weight, equation=f"{letters}k,nk->{''.join(kept)}")

    def recur(self) -> None:
        x = self.filled(lambda x: x.rank == 3 and x.dims[-1])
        cell, gates = self.one_of(("RNN", 1), ("GRU", 3), ("LSTM", 4))
        hidden = self.one_of(3, 8)
        weights = [self.weight(1, gates * hidden, n, scale=0.4) for n in (x.sizes[-1][0], hidden)]
        self.multi_op(
            cell, [x, *weights, self.weight(1, 2 * gates * hidden)], 2, hidden_size=hidden
        )

    def transform(self) -> None:
        x = self.op("Unsqueeze", self.filled(lambda x: 2 <= x.rank <= 3, 400), self.constant([-1]))
        self.op("DFT", x, axis=1, onesided=self.flag())

    def quantize(self) -> None:
        scale, zero = self.constant(1 / 16, np.float32), self.constant(3, self.one_of("i1", "u1"))
        steps = self.op("QuantizeLinear", self.filled(lambda x: x.exact), scale, zero)
        self.op("DequantizeLinear", steps, scale, zero)

    def step(self) -> None:
        steps = [self.function, self.function, self.integers, self.fold, self.select, self.resize]
        steps += [self.rearrange, self.convolve, self.pool, self.rescale, self.product, self.recur]
        steps += [self.transform, self.quantize, self.live_view, self.concat, self.computed_shape]
        with self.attempt():
            self.random.choice(steps)()

    def grow(self) -> tuple[list[Value], list[cases.Tensors]]:
        """Returns all that the graph computes, and its feeds."""
        while self.node_count < NODES:
            self.step()
        feeds = [{x.name: x.plain[i] for x in self.inputs} for i in range(self.data_sets)]
        return [x for x in self.values if x not in self.inputs], feeds

    def model_of(self, outputs: list[Value]) -> onnx.ModelProto:
        declared = [cases.declare(y.name, None, y.dtype) for y in outputs]
        weights = {w.name: w.plain[0] for w in self.weights}
        return cases.make_model(self.nodes, list(self.inputs.values()), declared, weights)
