"""Fits of one model to multiply imputed data, joined."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, Concatenate

import numpy as np
import pandas as pd

from bayestobit.arguments import refuse_oversize
from bayestobit.estimation.uncertainty import Delta, Draws, Uncertainty
from bayestobit.families.description import model_title
from bayestobit.numerics.autodiff import Array
from bayestobit.report.document import Document, Passage
from bayestobit.results.estimates import Estimates
from bayestobit.results.result import Result


@dataclass(frozen=True)
class _Rubin(Delta):
    """The last `imputations` columns of the root hold the variance between them."""

    imputations: int = 2

    @property
    def statistic(self) -> str:
        return "t"

    @np.errstate(all="ignore")
    def degrees(self, values: Array) -> Array:
        """Barnard and Rubin's (1999)."""
        squares, df = self.deviations(values) ** 2, min(self.df, 1e15)
        between = np.nan_to_num(squares[:, -self.imputations :].sum(axis=1) / squares.sum(axis=1))
        return 1 / (
            between**2 / (self.imputations - 1) + (df + 3) / ((df + 1) * df * (1 - between))
        )


def _joined(parts: Sequence[Estimates]) -> Estimates:
    first, count = parts[0], len(parts)
    if not all(first.index.equals(part.index) for part in parts):
        raise ValueError(
            "The fits' estimates have different labels. Give every data set the same rows and "
            "levels."
        )
    refuse_oversize(
        len(first), sum(len(part._uncertainty.theta) for part in parts), "Ask for fewer rows."
    )
    each, kinds = (
        [part._compute(part._all) for part in parts],
        list[Any](part._uncertainty for part in parts),
    )
    uncertainty: Uncertainty
    if isinstance(kinds[0], Draws):
        values = np.hstack(each)
        uncertainty = Draws(np.zeros((values.shape[1], 0)), kinds[0].chains * count)
    else:
        points = np.column_stack([own[:, 0] for own in each])
        mean, within = (
            points.mean(axis=1, keepdims=True),
            [kind.deviations(own) for kind, own in zip(kinds, each, strict=True)],
        )
        deviations = np.hstack(
            [*within, (points - mean) * np.sqrt((count + 1) / (count - 1))]
        ) / np.sqrt(count)
        uncertainty = _Rubin(
            np.zeros(0),
            np.zeros((0, deviations.shape[1])),
            np.zeros((0, 0)),
            min(kind.df for kind in kinds),
            None,
            count,
        )
        values = mean + uncertainty.along(deviations)
    no_error = np.any([part.summary()["std_error"].isna() for part in parts], axis=0)
    captions = first.captions._replace(title=f"{first.title}, pooled over {count} imputations")
    return Estimates(
        first.index,
        values,
        uncertainty,
        captions,
        no_error,
        first._bounds,
        first._has_mean,
        first._reach,
    )


def _asked_of_each[**P](
    question: Callable[Concatenate[Result, P], Estimates],
) -> Callable[Concatenate["Pooled", P], Estimates]:
    @wraps(question)
    def joined(pooled: "Pooled", /, *arguments: P.args, **options: P.kwargs) -> Estimates:
        return _joined([question(fit, *arguments, **options) for fit in pooled.fits])

    return joined


class Pooled(Document):
    """Draws are mixed, and maxima follow Rubin's rules. Each question is asked of every fit, on
    its own data.
    """

    def __init__(self, fits: Sequence[Result]):
        self.fits = fits

    def parameters(self) -> Estimates:
        """The rows of `summary()` as estimates."""
        return _joined([fit.parameters() for fit in self.fits])

    def summary(
        self, prob: float = 0.95, interval: str = "eti", point: str | None = None
    ) -> pd.DataFrame:
        """Each parameter's pooled estimate, standard error and interval."""
        return self.parameters().summary(prob, interval, point)

    def vcov(self) -> pd.DataFrame:
        """The covariance of the rows of `summary()`."""
        return self.parameters().vcov()

    hypothesis = _asked_of_each(Result.hypothesis)
    marginal_effects = _asked_of_each(Result.marginal_effects)
    average_predictions = _asked_of_each(Result.average_predictions)
    predict = _asked_of_each(Result.predict)

    def _passages(self) -> list[Passage]:
        notes = dict.fromkeys(f"Warning: {note}" for fit in self.fits for note in fit.notes)
        return [
            f"{model_title(self.fits[0].family)}, pooled over {len(self.fits)} imputations",
            self.summary(),
            *notes,
        ]


def _specification(fit: Result) -> dict[str, Any]:
    """By its name in words, all that fits must share. Their columns' values may differ."""
    family, arguments = fit.family, fit.model.arguments
    layout, is_posterior = family.layout, isinstance(fit.uncertainty, Draws)
    offsets = {
        key: sorted(design.offset.names) for key, design in layout.designs.items() if design.offset
    }
    options = ("lower", "upper", "selection_lower", "limit", "dilution", "quantile", "first_stage")
    priors = arguments["priors"] if is_posterior else None
    if isinstance(priors, Mapping):
        priors = {key.replace(" ", ""): (repr(p), p.standardised) for key, p in priors.items()}
    return {
        "model": (type(fit.model), model_title(family), family.outcome_name),
        "method": (
            type(fit),
            getattr(getattr(fit, "fit", None), "estimator", None),
            replace(fit.settings, exact=False),
        ),
        "terms": (layout.names, family.equations.width),
        "offsets": offsets,
        **{f"{name}=": arguments.get(name) for name in options},
        "kind of weights": family.sample.weighting,
        "chosen priors": priors or None,
        "number of rows": fit.nobs,
        "number of chains and draws": is_posterior and _shape_of_draws(fit),
    }


def _shape_of_draws(fit: Any) -> tuple[int, int]:
    return fit.uncertainty.chains, len(fit.uncertainty.theta)


def pool(fits: Iterable[Result]) -> Pooled:
    """Join fits of one model to multiply imputed data: all from `fit()`, or all from `mle()`.

    Examples:
        >>> copies = [sport.assign(free_time=sport.free_time + shift) for shift in (0, 0.1)]
        >>> pooled = bt.pool(bt.Tobit("hours ~ free_time", d, lower=0).mle() for d in copies)
        >>> effects = pooled.marginal_effects()
    """
    fits = list(fits)
    if len(fits) < 2 or not all(isinstance(fit, Result) for fit in fits):
        raise ValueError("pool() takes a list of two or more results of fit() or of mle().")
    first, *others = map(_specification, fits)
    for number, other in enumerate(others, 2):
        if differing := [name for name in first if first[name] != other[name]]:
            raise ValueError(
                "pool() needs the same model, terms and method in every fit, on as many rows. "
                f"Fits 1 and {number} differ in their {', '.join(differing)}."
            )
    return Pooled(fits)
