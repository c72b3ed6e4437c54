"""The one convergence check, and the loop that runs chains until they pass it."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal

import bayestobit as bt
from bayestobit.sampling.chains import run_until_converged
from bayestobit.sampling.convergence import AMPLE, USABLE, diagnose
from bayestobit.sampling.run import Request
from tests import zoo


def autoregressive(phi, shape):
    noise = np.random.default_rng(0).standard_normal((*shape[:-1], shape[-1] + 200))
    return signal.lfilter([1], [1, -phi], noise)[..., 200:]


@pytest.mark.parametrize("phi", [0.0, 0.5, 0.9])
def test_the_sizes_are_those_of_theory_and_of_arviz(phi):
    values = autoregressive(phi, (60, 4, 1000))
    diagnosis = diagnose(values)
    assert np.median(diagnosis.centre) == pytest.approx(4000 * (1 - phi) / (1 + phi), rel=0.1)
    assert np.median(diagnosis.centre / array_stats.ess(values)) == pytest.approx(1, abs=0.05)
    assert np.median(diagnosis.r_hat - array_stats.rhat(values)) == pytest.approx(0, abs=0.002)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x[0].__iadd__(0.5),
        lambda x: x[0].__imul__(2),
        lambda x: x[:, :500].__iadd__(0.5),
        lambda x: x[0, :150].fill(3),
        lambda x: x.fill(1),
        lambda x: x[0, :1].fill(np.nan),
    ],
    ids=["apart", "wider", "drifting", "stuck in a tail", "constant", "NaN"],
)
def test_it_fails_what_has_not_converged(spoil):
    values = autoregressive(0, (2, 4, 1000))
    assert diagnose(values).shortfall(AMPLE) <= 1
    spoil(values[1])
    assert diagnose(values).shortfall(USABLE) > 1
    assert all(fault.endswith("for b") for fault in diagnose(values).faults(USABLE, ["a", "b"]))
    assert diagnose(values).faults(USABLE, ["a", "b"])


class Independent:
    """Chains of independent draws. `offsets` shift each chain's parameters, or one effect."""

    count, kind, most_thinning = 32, "a", 2

    def __init__(self, family, offsets=0.0, effect_offsets=0.0):
        self.family, self.rng = family, np.random.default_rng(0)
        self.offsets, self.effect_offsets = np.reshape(offsets, (-1, 1)), effect_offsets

    def warm_up(self):
        return 1

    def step(self):
        return np.ones(self.count, bool)

    def theta(self):
        return self.rng.standard_normal((self.count, self.family.layout.size)) + self.offsets

    def effects(self):
        (grouping,) = self.family.groupings
        effects = self.rng.standard_normal((1, len(grouping.levels), self.count))
        effects[0, 37] += self.effect_offsets
        return {grouping: effects}

    def scales(self):
        return {"chain": np.arange(self.count)}

    def retune(self):
        pass


def run_of(chains=4, **faults):
    family = zoo.model("panel_tobit").family
    return run_until_converged(family, Independent(family, **faults), Request(chains, 1000, None))


def test_chains_that_ran_apart_are_judged_apart():
    """Laid end to end, chains that alternate between two places would all look alike."""
    assert run_of() is not None
    assert run_of(offsets=0.25 * (-1) ** np.arange(32)) is None


def test_one_group_whose_effect_has_not_converged_fails_the_run():
    assert run_of(effect_offsets=0.6 * (-1) ** np.arange(32)) is None


@pytest.mark.parametrize("chains", [1, 2, 4])
def test_no_two_returned_chains_share_one_that_ran(chains):
    sources = [set(chain) for chain in run_of(chains).scales["chain"]]
    assert len(set.union(*sources)) == sum(map(len, sources))


def test_draws_from_elsewhere_are_judged_by_their_effects_too():
    model, tree = zoo.model("crossed"), zoo.fit("crossed").idata.copy(deep=True)
    tree["posterior"]["item_Intercept"].values[0, :, 3] += 1
    with pytest.warns(bt.ConvergenceWarning, match="R-hat .* for the effect of item 3"):
        model.from_idata(tree)
