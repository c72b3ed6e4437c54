import sys

import numpy as np
import pytest
from matplotlib import pyplot

from bayestobit.numerics import seeds

pyplot.switch_backend("Agg")


def pytest_addoption(parser):
    parser.addoption(
        "--shift-seeds",
        type=int,
        default=0,
        metavar="N",
        help="give the package's draws other seeds, on the same data; use with -m stochastic",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "stochastic: depends on draws, and must pass on any seed")
    if shift := config.getoption("--shift-seeds"):
        shift_seeds(shift)


def shift_seeds(shift):
    """Equal seeds still give equal draws, but only in this process: workers are not shifted."""
    unshifted = seeds.generator

    def shifted(seed):
        return np.random.default_rng([unshifted(seed).integers(2**63), shift])

    # Modules import the function by name, so each holds a reference of its own.
    for name, module in list(sys.modules.items()):
        if name.startswith("bayestobit.") and vars(module).get("generator") is unshifted:
            module.generator = shifted


@pytest.fixture
def pymc_seed(request):
    """For PyMC's own calls, which do not pass through the package."""
    return 1 + request.config.getoption("--shift-seeds")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")
