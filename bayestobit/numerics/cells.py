"""Some cells of an array, taken out and put back together with their derivatives."""

from collections.abc import Callable
from operator import itemgetter

import numpy as np

from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Dual, Value, value_of


def _each_array(function: Callable[[Array], Array], x: Value) -> Value:
    if not isinstance(x, Dual):
        return function(x)
    grad = {key: function(slope) for key, slope in x.grad.items()}
    hess = None if x.hess is None else {pair: function(curve) for pair, curve in x.hess.items()}
    return Dual(function(x.value), grad, hess)


def taken(x: Value, mask: Array) -> Value:
    """The cells that the `mask` marks, in one dimension. `x` is broadcast to its shape."""
    return _each_array(lambda array: np.broadcast_to(array, mask.shape)[mask], x)


def placed(cells: Value, mask: Array) -> Value:
    """The `cells` where the `mask` marks them, among zeros."""

    def place(array: Array) -> Array:
        whole = np.zeros(mask.shape)
        whole[mask] = array
        return whole

    return _each_array(place, cells)


def along_first_axis(x: Value) -> list[Value]:
    shape = value_of(x).shape
    whole = _each_array(lambda array: np.broadcast_to(array, shape), x)
    return [_each_array(itemgetter(position), whole) for position in range(shape[0])]


def sum_over_first_axis(x: Value) -> Value:
    shape = value_of(x).shape
    return _each_array(lambda array: np.broadcast_to(array, shape).sum(axis=0), x)


def log_sum_over_first_axis(logs: Value) -> Value:
    """The logarithm of the sum of the exponentials."""
    largest = value_of(logs).max(axis=0)
    return ad.log(sum_over_first_axis(ad.exp(logs - largest))) + largest
