import os
import sys

import numpy as np
import pytest
from matplotlib import pyplot

from bayestobit.numerics import seeds
from tests import zoo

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
    # PyTensor runs on Numba, but where it finds g++ it also builds small C modules, slowly.
    os.environ["PYTENSOR_FLAGS"] = "cxx=," + os.environ.get("PYTENSOR_FLAGS", "")
    if shift := config.getoption("--shift-seeds"):
        shift_seeds(shift)


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    # Tests of one model share its cached fits, so they belong in one process.
    for item in items:
        name = item.callspec.params.get("name") if hasattr(item, "callspec") else None
        if isinstance(name, str) and name in zoo.EVERY_MODEL:
            item.add_marker(pytest.mark.xdist_group(name))
    # Slow tests go first, so that no worker is left with one at the end.
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)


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
