"""Random numbers in compiled loops, from the stream that Numba keeps for each thread.

Each compiled call starts that stream from a seed, which NumPy's generator gives. The generator
itself must not be passed in: an interrupt while Numba unpacks one crashes the process.
"""

# ruff: noqa: NPY002

import numpy as np

from bayestobit.numerics.compiling import inlined


def new_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**32))


@inlined
def reseed(seed: int) -> None:
    np.random.seed(seed)


@inlined
def uniform() -> float:
    return np.random.random()


@inlined
def normal() -> float:
    return np.random.standard_normal()


@inlined
def exponential() -> float:
    return np.random.standard_exponential()


@inlined
def chi(df: int) -> float:
    return np.sqrt(2 * np.random.standard_gamma(df / 2))
