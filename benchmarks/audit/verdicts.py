"""Run one case through the package, and hold its answers against the judge's."""

import time
import traceback
import warnings
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

import bayestobit as bt
from benchmarks.audit import maxima, tempering
from benchmarks.audit.likelihood import Model

LOGLIK, END, EFFECT, SECONDS = 0.05, 0.1, 1e-3, 60


class Verdict(NamedTuple):
    outcome: str  # "agrees", "refused", "not judged", or "miss: ..."
    detail: str = ""
    seconds: float = 0.0
    engine: str = ""


def time_is_up(*_):
    raise TimeoutError


def build(case):
    priors = case.priors
    if isinstance(priors, dict):
        priors = {name: bt.Prior(law, **keywords) for name, (law, keywords) in priors.items()}
    return getattr(bt, case.model)(data=case.data, priors=priors, **case.keywords())


def exact_twin(fit):
    """The same draws, without shortcuts in what follows."""
    return bt.Posterior(fit.model, fit.run, replace(fit.settings, exact=True), [])


def _answer(case, seed):
    model = build(case)
    if case.method == "fit":
        result = model.fit(seed=seed, cov="observed")
    else:
        result = model.mle("observed", method="ml" if case.method == "mle" else case.method)
    effects = result.marginal_effects()
    str(result), str(effects)
    return result, effects


def _starts(judge):
    case = judge.case
    if "group" in case.options and case.model != "Linear":
        return 3 if judge.regimes else 5
    return 14 if case.scale or judge.errors == "t" or judge.regimes else 6


def _maximum(judge, result, theta, rng):
    if judge.case.model == "CLAD":
        lowest = maxima.lowest_check_loss(judge, rng)
        gap = (result.objective - lowest) / (
            lowest / judge.weights.sum()
        )  # as a Laplace likelihood
        return f"objective {result.objective:.6g} for {lowest:.6g}" if gap > LOGLIK else None

    def density(theta, fineness=1):
        return judge.loglik(theta, fineness, near=True)

    inside = maxima.is_interior(judge, theta)
    own = density(theta[None], 6)[0]
    if inside and own > -1e299 and abs(own - result.loglik) > LOGLIK:
        return f"log-likelihood {result.loglik:.3f} where the judge has {own:.3f}"
    spike = not inside and not (judge.errors == "t" and theta[judge.at["nu"]] > 6)
    for summit in maxima.summits(judge, density, rng, _starts(judge)):
        if summit.value < result.loglik + LOGLIK and not spike:
            break
        if not maxima.is_interior(judge, summit.theta):
            continue
        value, summit = density(summit.theta[None], 6)[0], maxima.examined(judge, density, summit)
        sound = abs(value - summit.value) < 0.2 and summit.root is not None
        better = value > result.loglik + LOGLIK or (spike and _is_isolated(judge, theta))
        if sound and better and maxima.attracts(judge, density, summit):
            place = judge.natural(summit.theta).round(4).tolist()
            return f"log-likelihood {result.loglik:.3f} for {value:.3f} at {place}"
    return None


def _is_isolated(judge, theta):
    """Whether a correlation is at its boundary, which no interior maximum should lose to."""
    return any(
        abs(theta[i]) > 3.9 for name, i in judge.at.items() if name in ("rho", "rho0", "rho1")
    )


def _two_step(judge, theta):
    z, selected, weights = judge.matrices["selection:"], judge.data["s"] > 0, judge.weights
    z, signs = np.linalg.qr(z)[0] * np.sqrt(len(z)), np.where(selected, 1, -1)
    found = optimize.minimize(
        lambda g: -weights @ special.log_ndtr(signs * (z @ g)), np.zeros(z.shape[1])
    )
    index = signs * (z @ found.x)
    mills = np.exp(-(index**2) / 2 - special.log_ndtr(index))
    for r in judge.regimes:
        prefix, rows = f"regime{r}:" if r else "", selected != (r == "0")
        x, root = judge.matrices[prefix][rows], np.sqrt(weights[rows])
        q, upper = np.linalg.qr(np.column_stack([x, mills[rows]]) * root[:, None])
        ours = x @ np.linalg.solve(upper, q.T @ (judge.data["y"][rows] * root))[:-1]
        if np.abs(x @ theta[judge.slices[prefix]] - ours).max() > 1e-2 * (
            np.std(judge.data["y"][rows])
            + np.std(ours - judge.data["y"][rows])
            + abs(np.mean(ours - judge.data["y"][rows]))
        ):
            return f"two-step coefficients of {prefix or 'the outcome'}"
    return None


def _ends(values, size):
    """The range, by Monte Carlo error, of each end of the 95% interval."""
    error = min(3.5 * np.sqrt(0.025 * 0.975 / size), 0.025)
    return np.quantile(values, [0.025 - error, 0.025 + error, 0.975 - error, 0.975 + error], axis=0)


def _posterior(judge, result, natural, rng):
    """The priors are the package's, as data: their names and numbers."""
    prior = result.model.prior
    laws = {c.name: c.prior and (c.prior.name, c.prior.keywords) for c in prior.choices}
    origins = {
        c.name: np.array(prior.defaults.origins[c.predictor.key])
        for c in prior.choices
        if c.centred
    }
    posterior = tempering.Posterior(judge, laws, origins)
    ours = _ends(natural, result.summary()["ess_tail"].min())
    slow = _starts(judge) <= 5
    # A first run clears most cases. A miss must stand in a longer one.
    for starts, count, moves in ((1, 700 if slow else 2000, 2), (2, 2500 if slow else 12_000, 4)):
        if not (modes := posterior.modes(rng, starts * _starts(judge))):
            raise LookupError("the judge found no mode")
        hints = judge.unconstrained(natural) if starts > 1 else None
        theta, size = tempering.sample(posterior, modes, rng, count, moves, hints)
        values = judge.natural(theta)
        theirs, width = (
            _ends(values, size),
            np.ptp(np.quantile(values, [0.025, 0.975], axis=0), axis=0),
        )
        gaps = np.maximum(ours[::2] - theirs[1::2], theirs[::2] - ours[1::2]).max(axis=0) / width
        if gaps.max() <= END:
            return None
    j = gaps.argmax()
    shown = [np.quantile(v[:, j], [0.025, 0.975]).tolist() for v in (natural, values)]
    return "{} [{:.4g}, {:.4g}] for [{:.4g}, {:.4g}]".format(judge.names[j], *shown[0], *shown[1])


def _effects(judge, theta, table):
    """`table` has the package's effects (a row for each) at each vector of `theta`."""
    data, shares = judge.data, judge.weights / judge.weights.sum()
    if np.median(judge.parts(theta).get("sigma", np.inf)) < 1e-6 * np.nanstd(data["y"]):
        return None  # an exact fit bends within less than any step that differences can take
    factors = {
        t.variables[0]
        for terms in judge.equations.values()
        for t in terms
        if t.text.startswith("C(")
    }

    def at(name, values, reach=10):
        return judge.expected(theta, data | {name: np.broadcast_to(values, judge.rows)}, reach)

    for name in judge.case.variables:
        x, levels = data[name], np.unique(data[name])
        if name in factors or set(levels) == {0, 1}:
            base, found = [at(name, levels[0], reach) for reach in (10, 16)], {}
            for k in levels[1:]:
                level = [at(name, k, reach) for reach in (10, 16)]
                changes = {w: [level[i][w] - base[i][w] for i in (0, 1)] for w in base[0]}
                found[f"{name}[{k:.0f}]"] = changes
        else:
            distances = np.abs(x - np.median(x))
            size = np.median(distances[distances > 0])
            # A power or a logarithm needs a step that is small beside the value itself.
            special_zero = any(
                mark in term.text
                for term in judge.case.all_terms
                for mark in ("1.5", "1 /", "log")
                if name in term.variables
            )
            if special_zero:
                size = np.where(x == 0, 1e-4 * min(size, 1), x)
            else:
                size = np.minimum(size, np.abs(x) + 1)
            slopes = []
            for step, reach in ((1e-4 * size, 10), (1e-5 * size, 16)):
                up, down = at(name, x + step, reach), at(name, x - step, reach)
                slopes.append({w: (up[w] - down[w]) / ((x + step) - (x - step)) for w in up})
            found = {name: {w: (slopes[0][w], slopes[1][w]) for w in slopes[0]}}
        for label, by_kind in found.items():
            for which in table.index.unique(0):
                first, second = (rows @ shares for rows in by_kind[which])
                allowed = (
                    EFFECT * np.abs(first) + 1e-5 * (np.abs(by_kind[which][0]) @ shares) + 1e-12
                )
                sure = np.abs(first - second) < 0.1 * allowed  # the judge's two steps agree
                if (sure & ~(np.abs(table.loc[which, label].to_numpy() - first) <= allowed)).any():
                    ours = table.loc[which, label].tolist()
                    return f"{which} effect of {label}: {ours} for {first.tolist()}"
    return None


def _held_against_judge(case, result, effects, rng):
    judge = Model(case)
    if case.method == "fit":
        natural = (
            result.parameters()
            .draws.sel(parameter=judge.names)
            .values.reshape(-1, len(judge.names))
        )
        theta = judge.unconstrained(natural[[0, -1]])
        table = effects.summary().iloc[:, :2] * 0 + effects.draws.values[[0, -1], [0, -1]].T
        if case.model != "CLAD" and (fault := _posterior(judge, result, natural, rng)):
            return "miss: interval", fault
    else:
        theta = judge.unconstrained(result.summary().loc[judge.names, "estimate"].to_numpy())[None]
        table = effects.summary()[["estimate"]]
        fault = (
            _maximum(judge, result, theta[0], rng)
            if case.method == "mle"
            else _two_step(judge, theta[0])
        )
        if fault:
            return "miss: maximum", fault
    # CLAD's estimate puts rows on a kink, where the slope is a convention.
    kinked = case.model == "CLAD" and case.method == "mle"
    if not kinked and (fault := _effects(judge, theta, table)):
        return "miss: effect", fault
    return "agrees", ""


def _has_maximum(case, rng):
    judge = Model(case)

    def density(theta):
        return judge.loglik(theta, near=True)

    for summit in maxima.summits(judge, density, rng, _starts(judge)):
        root = (
            maxima.examined(judge, density, summit).root
            if maxima.is_interior(judge, summit.theta)
            else None
        )
        # Five standard errors away on every side, a real maximum is clearly lower.
        if (
            root is not None
            and summit.value < -0.01  # else the terms predict every row
            and (
                judge.loglik(summit.theta + 5 * np.vstack([root.T, -root.T])) < summit.value - 1
            ).all()
        ):
            return f"{summit.value:.3f} at {judge.natural(summit.theta).round(4).tolist()}"
    return None


def verdict(case, seed=0):
    rng, start = np.random.default_rng(seed), time.perf_counter()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", bt.BayesTobitWarning)
            result, effects = _answer(case, seed)
    except Exception as error:
        seconds, last = time.perf_counter() - start, traceback.extract_tb(error.__traceback__)[-1]
        ours = Path(last.filename).is_relative_to(
            Path(bt.__file__).parent
        ) and last.line.startswith("raise")
        if isinstance(error, TimeoutError) or seconds > SECONDS:
            return Verdict("miss: time", "", seconds)
        if type(error) is not ValueError or not ours:
            return Verdict(
                "miss: exception", f"{error!r} in {Path(last.filename).name}:{last.lineno}", seconds
            )
        with np.errstate(all="ignore"):
            if (
                "no finite maximum" in str(error)
                and case.method == "mle"
                and (found := _has_maximum(case, rng))
            ):
                return Verdict("miss: maximum", f"refused, but there is one of {found}", seconds)
        return Verdict("refused", str(error), seconds)
    seconds, engine = time.perf_counter() - start, getattr(result, "engine", "")
    if seconds > SECONDS:
        return Verdict("miss: time", "", seconds, engine)
    try:
        with np.errstate(all="ignore"):
            return Verdict(*_held_against_judge(case, result, effects, rng), seconds, engine)
    except (LookupError, ValueError, TimeoutError) as error:  # the judge's own failures
        return Verdict("not judged", repr(error), seconds, engine)
