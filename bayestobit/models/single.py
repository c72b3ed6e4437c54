"""Models with one outcome."""

from collections.abc import Sequence
from typing import Any

from bayestobit.data.limits import Limit, Limits, nondetects
from bayestobit.data.nondetects import Reporting
from bayestobit.data.sample import Sample
from bayestobit.data.weights import Weights
from bayestobit.families.hurdle import HurdleFamily
from bayestobit.families.single import (
    BinaryFamily,
    IntervalFamily,
    LinearFamily,
    NonDetectFamily,
    TobitFamily,
    TruncatedFamily,
)
from bayestobit.formula.censored_predictors import CensoredPredictors
from bayestobit.models.model import Model
from bayestobit.models.options import constructor
from bayestobit.priors.choices import Priors


class Tobit(Model):
    """Type I Tobit: a latent linear outcome that is seen only between its limits.

    Args:
        formula: Such as `"hours ~ educ + I(exper**2) + C(region)"`.
        data: A pandas, polars or Arrow table.
        lower: The lower limit, on the scale of the formula's left side: a number or a column.
        upper: The upper limit. In a column, a missing or infinite value means no limit.
            A column that is filled only in the rows at their limit marks non-detects.
        censored: In place of limits, a column that flags non-detects, whose outcome holds their
            limit: true or false; `"<"`, `">"` and blanks; or qualifiers such as `"U"` and `"J"`.
            Text such as `"<0.5"` needs none.
        limit: A number or a column, in the data's units: the detection limit of each row that is
            flagged, or whose value is a word such as `"ND"`. What such a row holds is not read.
        dilution: For steps of a geometric series. With `"mic"` the real value lies between the
            step below and the value, and with `"titre"` between the value and the step above.
            `False` takes the values as exact.
        endogenous: Regressors and their instruments, as in `"w ~ z"`, or a list of such formulas.
        first_stage: For a 0/1 endogenous regressor, `"probit"` or `"linear"`. By default a probit,
            which is refused if two-stage least squares contradicts the fit.
        censored_predictors: Predictors with non-detects: a column with text such as `"<0.5"`, a
            list of them, or `{"lead": "flag"}` with flags as in `censored`. Each stands in one
            monotone term, which is taken to be normal given the other terms.
        scale: A formula such as `"~ z"` for log sigma.
        errors: `"normal"`, `"logistic"` or `"t"`. With `log(y)` on the left, also `"gamma"` or
            `"weibull"` as the law of y: the equation is the log of its mean, or of its scale.
        group: A column whose levels each get a normal random intercept.
        weights: `Survey(...)`, `Frequencies(...)`, or a column of fractional sampling weights.
        priors: None for the defaults, `"flat"`, or a dict of `Prior` by parameter.

    Examples:
        >>> model = bt.Tobit("hours ~ free_time", bt.datasets.sport(), lower=0)
        >>> effects = model.fit(seed=1).marginal_effects()
    """

    @constructor
    def __init__(
        self,
        formula: str,
        data: Any,
        lower: Limit = None,
        upper: Limit = None,
        *,
        censored: str | None = None,
        limit: Limit = None,
        dilution: str | bool | None = None,
        scale: str | None = None,
        errors: str = "normal",
        endogenous: str | Sequence[str] | None = None,
        first_stage: str | None = None,
        censored_predictors: CensoredPredictors = None,
        group: str | None = None,
        weights: Weights = None,
        priors: Priors = None,
    ):
        limits = Limits(lower, upper)
        sample = Sample(
            data,
            {"formula": formula, "scale": scale},
            weights,
            group,
            limits.columns,
            reporting=Reporting(censored, limit, dilution),
            endogenous=endogenous,
            first_stage=first_stage,
            censored_predictors=censored_predictors,
        )
        self.arguments["censored"] = sample.censored  # as read, which a saved file must repeat
        reported = nondetects(sample, limits)
        if reported:
            super().__init__(NonDetectFamily(sample, reported, errors))
        else:
            super().__init__(TobitFamily(sample, limits, errors))


class Truncated(Model):
    """Truncated regression: rows beyond the limits were never sampled. Arguments as in `Tobit`.

    Examples:
        >>> model = bt.Truncated("hours ~ free_time", sport.query("hours > 0"), lower=0)
    """

    @constructor
    def __init__(
        self,
        formula: str,
        data: Any,
        lower: Limit = None,
        upper: Limit = None,
        *,
        scale: str | None = None,
        errors: str = "normal",
        weights: Weights = None,
        priors: Priors = None,
    ):
        limits = Limits(lower, upper)
        sample = Sample(data, {"formula": formula, "scale": scale}, weights, None, limits.columns)
        super().__init__(TruncatedFamily(sample, limits, errors))


class Interval(Model):
    """Interval regression: the outcome is known to lie in a bracket. Other arguments as in `Tobit`.

    Args:
        formula: A right side only, such as `"~ x"`.
        low: The column of lower ends; a missing one is open. `"log(low)"` gives a logged model.
        high: The column of upper ends. Where it equals `low`, the value is exact.

    Examples:
        >>> bands = sport.assign(low=sport.hours // 2 * 2, high=sport.hours // 2 * 2 + 2)
        >>> model = bt.Interval("~ free_time", bands, "low", "high")
    """

    @constructor
    def __init__(
        self,
        formula: str,
        data: Any,
        low: str,
        high: str,
        *,
        scale: str | None = None,
        errors: str = "normal",
        endogenous: str | Sequence[str] | None = None,
        first_stage: str | None = None,
        censored_predictors: CensoredPredictors = None,
        group: str | None = None,
        weights: Weights = None,
        priors: Priors = None,
    ):
        sample = Sample(
            data,
            {"formula": formula, "scale": scale},
            weights,
            group,
            brackets=(low, high),
            endogenous=endogenous,
            first_stage=first_stage,
            censored_predictors=censored_predictors,
        )
        super().__init__(IntervalFamily(sample, low, high, errors))


class Hurdle(Model):
    """Cragg's two-part model: whether, and how much. Other arguments as in `Tobit`.

    Args:
        participation: A right side for the probit of passing `lower`; by default the formula's.
        amount: `"truncated"` normal; or `"lognormal"` or `"gamma"` for the distance above `lower`.

    Examples:
        >>> model = bt.Hurdle("hours ~ free_time", sport, amount="gamma")
    """

    @constructor
    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        participation: str | None = None,
        amount: str = "truncated",
        lower: Limit = 0,
        weights: Weights = None,
        priors: Priors = None,
    ):
        limits = Limits(lower)
        sample = Sample(
            data,
            {"formula": formula, "participation": participation},
            weights,
            None,
            limits.columns,
            partial=() if participation is None else ["formula"],
        )
        super().__init__(HurdleFamily(sample, limits, amount))


class Probit(Model):
    """A 0/1 outcome with a normal latent error. Arguments as in `Tobit`.

    Examples:
        >>> model = bt.Probit("hours > 0 ~ free_time", sport)
    """

    @constructor
    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        endogenous: str | Sequence[str] | None = None,
        first_stage: str | None = None,
        censored_predictors: CensoredPredictors = None,
        group: str | None = None,
        weights: Weights = None,
        priors: Priors = None,
    ):
        formulas = {"formula": formula}
        sample = Sample(
            data,
            formulas,
            weights,
            group,
            endogenous=endogenous,
            first_stage=first_stage,
            censored_predictors=censored_predictors,
        )
        super().__init__(BinaryFamily(sample, "normal"))


class Logit(Model):
    """A 0/1 outcome with a logistic latent error. Arguments as in `Tobit`.

    Examples:
        >>> model = bt.Logit("hours > 0 ~ free_time", sport)
    """

    @constructor
    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        group: str | None = None,
        weights: Weights = None,
        priors: Priors = None,
    ):
        sample = Sample(data, {"formula": formula}, weights, group)
        super().__init__(BinaryFamily(sample, "logistic"))


class Linear(Model):
    """Least squares; with a 0/1 outcome, the linear probability model. Arguments as in `Tobit`.

    Examples:
        >>> result = bt.Linear("hours ~ free_time", sport).mle(cov="robust")
    """

    @constructor
    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        endogenous: str | Sequence[str] | None = None,
        first_stage: str | None = None,
        censored_predictors: CensoredPredictors = None,
        group: str | None = None,
        weights: Weights = None,
        priors: Priors = None,
    ):
        formulas = {"formula": formula}
        sample = Sample(
            data,
            formulas,
            weights,
            group,
            endogenous=endogenous,
            first_stage=first_stage,
            censored_predictors=censored_predictors,
        )
        super().__init__(LinearFamily(sample))
