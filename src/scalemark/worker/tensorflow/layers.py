"""The networks' operations in TensorFlow. Tensors are channels-last; variables are fp32, cast to the input dtype."""

from __future__ import annotations

import math
from typing import Any

import numpy
import tensorflow as tf

from scalemark.worker.tensorflow import shapes
from scalemark.worker.tensorflow.networks import NETWORKS, Pair, pair


class Network:
    def __init__(self, model: str, image_size: int, seed: int) -> None:
        """Under a strategy's scope, every rank gets rank 0's weights."""
        self._layers = NETWORKS[model]
        self.slots = shapes.Shapes(model, image_size).slots
        rng = numpy.random.default_rng(seed)
        self.variables = [_variable(slot, rng) for slot in self.slots]
        self.trained = [variable for slot, variable in zip(self.slots, self.variables) if slot.trained]

    def __call__(self, images: Any, *, training: bool, momentum: float = 0.1) -> Any:
        """momentum: how far training moves batch norm's running statistics."""
        return self._layers(_Pass(self.variables, training, momentum), images)

    def frozen(self, dtype: Any) -> Any:
        """For inference: a function with the weights as constants of this type, which TensorFlow can then fold."""
        values = [
            tf.cast(variable, dtype if slot.kind in ("kernel", "bias") else tf.float32).numpy()
            for slot, variable in zip(self.slots, self.variables)
        ]
        layers = self._layers  # capturing self would keep the variables on the device
        return lambda images: layers(_Pass(values, False, 0), images)


class _Pass:
    def __init__(self, variables: list[Any], training: bool, momentum: float) -> None:
        self._variables, self._training, self._momentum = iter(variables), training, momentum

    def _next(self, x: Any) -> Any:
        return tf.cast(next(self._variables), x.dtype)

    def conv(self, x: Any, channels: int, kernel: Pair, stride: int, pad: Pair, bias: bool = False) -> Any:
        x = tf.nn.conv2d(x, self._next(x), stride, _padding(x, pair(kernel), stride, pair(pad)))
        return tf.nn.bias_add(x, self._next(x)) if bias else x

    def norm(self, x: Any, epsilon: float) -> Any:
        scale, shift, mean, variance = (next(self._variables) for _ in range(4))
        factor = self._momentum if self._training else 1.0
        x, *new_statistics = tf.compat.v1.nn.fused_batch_norm(
            x, scale, shift, mean, variance, epsilon, is_training=self._training, exponential_avg_factor=factor
        )
        if self._training:
            mean.assign(new_statistics[0])
            variance.assign(new_statistics[1])
        return x

    def relu(self, x: Any) -> Any:
        return tf.nn.relu(x)

    def add(self, x: Any, y: Any) -> Any:
        return x + y

    def concat(self, *parts: Any) -> Any:
        return tf.concat(parts, 3)

    def max_pool(self, x: Any, kernel: int, stride: int, pad: int = 0, ceil: bool = False) -> Any:
        padding = _padding(x, (kernel, kernel), stride, (pad, pad), ceil)
        if not isinstance(padding, str):  # XLA cannot pool with explicit padding. After a ReLU, zeros are harmless.
            x, padding = tf.pad(x, padding), "VALID"
        return tf.nn.max_pool2d(x, kernel, stride, padding)

    def avg_pool(self, x: Any) -> Any:
        return tf.nn.avg_pool2d(x, 3, 1, "SAME")  # at the edge, torch would count the padding too

    def flatten(self, x: Any, side: int) -> Any:
        if side == 1:
            return tf.reduce_mean(x, [1, 2])
        if x.shape[1] != side:
            shares = tf.constant(_bins(x.shape[1], side), x.dtype)
            x = tf.einsum("nyxc,jx->nyjc", tf.einsum("nyxc,iy->nixc", x, shares), shares)
        return tf.reshape(x, [-1, side * side * x.shape[3]])

    def dropout(self, x: Any, rate: float) -> Any:
        return tf.nn.dropout(x, rate) if self._training else x

    def dense(self, x: Any, units: int) -> Any:
        return tf.nn.bias_add(x @ self._next(x), self._next(x))


def _padding(x: Any, kernel: tuple[int, int], stride: int, pad: tuple[int, int], ceil: bool = False) -> Any:
    """torch's padding: as VALID or SAME where one of them matches, or else as an explicit list."""
    margins, same = [], True
    for size, k, before in zip(x.shape[1:3], kernel, pad):
        out = shapes.output_size(size, k, stride, before, ceil)
        total = max(0, (out - 1) * stride + k - size)
        same &= out == -(-size // stride) and before == total // 2
        margins.append([before, max(before, total - before)])
    if margins == [[0, 0], [0, 0]]:
        return "VALID"
    return "SAME" if same else [[0, 0], *margins, [0, 0]]


def _bins(size: int, count: int) -> Any:
    """A (count, size) matrix of weights that reproduces torch's adaptive average pooling along one axis."""
    shares = numpy.zeros((count, size))
    for index in range(count):
        start, end = index * size // count, -(-(index + 1) * size // count)
        shares[index, start:end] = 1 / (end - start)
    return shares


def _variable(slot: shapes.Slot, rng: Any) -> Any:
    value = numpy.full(slot.shape, slot.kind in ("scale", "variance"), numpy.float32)
    if slot.kind == "kernel":  # He init for convolutions; smaller for dense layers, for a first loss near ln 1000
        std = math.sqrt((2 if len(slot.shape) == 4 else 1 / 3) / math.prod(slot.shape[:-1]))
        value = std * rng.standard_normal(slot.shape, numpy.float32)
    return tf.Variable(value) if slot.trained else local_variable(value)


def local_variable(value: Any) -> Any:
    """A variable that is not synchronised between ranks."""
    return tf.Variable(
        value,
        trainable=False,
        synchronization=tf.VariableSynchronization.ON_READ,
        aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
    )
