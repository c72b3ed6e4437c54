"""The few kinds of term from which every log-likelihood here is added up."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from bayestobit.blocks.predictors import DEGREES, Predictors
from bayestobit.data.limits import windows
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value
from bayestobit.numerics.distributions import LOGISTIC, NORMAL, Distribution
from bayestobit.numerics.log_gamma import LogGamma
from bayestobit.numerics.student import StudentT

type Columns = dict[Any, Array]
type RowFunction = Callable[[Predictors, Columns], Value]

ERRORS: dict[str, Callable[[Predictors], Distribution]] = {
    "normal": lambda p: NORMAL,
    "logistic": lambda p: LOGISTIC,
    "t": lambda p: StudentT(DEGREES.natural(p["nu"])),
    "gamma": lambda p: LogGamma(ad.exp(p["shape"]), is_centred=False),
    "weibull": lambda p: LogGamma(1.0, is_centred=False),
}


@dataclass(frozen=True)
class Term:
    """One contribution to the log-likelihood of some `rows`, which are in ascending order."""

    rows: Array
    equations: tuple[str, ...]  # the predictors whose designs it reads
    function: RowFunction
    columns: Columns = field(default_factory=dict)  # one value for each of the rows
    # The keys of location and log scale if it is a normal density of columns["y"].
    normal: tuple[str, str] | None = None
    # The same if it is a normal probability of lying above columns["low"] or below columns["high"].
    normal_tail: tuple[str, str] | None = None
    exact: tuple[str, ...] = ()  # among several normal values, those that its rows show exactly


def _log_density(errors: str, location: str, scale: str, p: Predictors, c: Columns) -> Value:
    z = (c["y"] - p[location]) * ad.exp(-p[scale])
    return ERRORS[errors](p).log_pdf(z) - p[scale]


def _log_mass(
    errors: str, location: str, scale: str, truncation: bool, p: Predictors, c: Columns
) -> Value:
    """The log probability of a window, which has the ends that `c` holds; or minus that."""
    gaps = []  # from the location to each end
    if "high" in c:
        gaps.append(c["high"] - p[location])
    if "low" in c:
        gaps.append(p[location] - c["low"])
    if scale in p:  # a probit has none
        inverse_scale = ad.exp(-p[scale])
        gaps = [gap * inverse_scale for gap in gaps]
    distribution = ERRORS[errors](p)
    if len(gaps) == 1:
        log_mass = distribution.times(1.0 if "high" in c else -1.0).log_cdf(gaps[0])
    else:
        log_mass = distribution.log_between(-gaps[1], gaps[0])
    return -log_mass if truncation else log_mass


def density(errors: str, location: str, scale: str, rows: Array, y: Array) -> Term:
    """The rows in which the latent value is seen exactly. `y` covers all rows."""
    function = partial(_log_density, errors, location, scale)
    normal = (location, scale) if errors == "normal" else None
    return Term(rows, (location, scale), function, {"y": y[rows]}, normal)


def masses(
    errors: str,
    location: str,
    scale: str,
    rows: Array,
    low: Array,
    high: Array,
    truncation: bool = False,
) -> list[Term]:
    """log P(low < latent < high) in the `rows`, or minus that for a truncation window.

    `low` and `high` cover all rows.
    """
    function = partial(_log_mass, errors, location, scale, truncation)
    terms = []
    for part, (lower_end, upper_end) in windows(low[rows], high[rows]):
        columns: Columns = {}
        if lower_end is not None:
            columns["low"] = lower_end
        if upper_end is not None:
            columns["high"] = upper_end
        if not columns:
            continue  # the whole line has probability 1
        terms.append(Term(rows[part], (location, scale), function, columns))
    return terms


def bracketed(
    errors: str, location: str, scale: str, rows: Array, low: Array, high: Array
) -> list[Term]:
    """A latent value that lies in [low, high], and is seen where they are equal."""
    is_exact = low[rows] == high[rows]
    terms = []
    if is_exact.any():
        terms.append(density(errors, location, scale, rows[is_exact], low))
    keys = (location, scale)
    for term in masses(errors, *keys, rows[~is_exact], low, high):
        is_normal_tail = errors == "normal" and len(term.columns) == 1
        terms.append(replace(term, normal_tail=keys) if is_normal_tail else term)
    return terms
