"""Several outcomes with correlated errors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn, Self

import numpy as np

from bayestobit.arguments import choose
from bayestobit.blocks.errors.unstructured import MOST_POSITIONS
from bayestobit.data.weights import Frequencies
from bayestobit.families.description import describe_rows
from bayestobit.families.joint import JointFamily
from bayestobit.families.margins import Margin
from bayestobit.lazy import xr
from bayestobit.models.model import Model
from bayestobit.models.options import constructor
from bayestobit.models.single import Interval, Linear, Probit, Tobit
from bayestobit.numerics.autodiff import Array
from bayestobit.priors.choices import FlatBut, Priors
from bayestobit.priors.joint import JointPrior
from bayestobit.priors.prior import Prior
from bayestobit.results.joint import JointMaximum, JointPosterior

_RESERVED = ":,[]/"  # they separate names in the summary and in files


class Joint(Model):
    """Several outcomes of the same rows, with correlated normal errors.

    A row that lacks one outcome, or that outcome's regressors, counts for the others. On a result,
    `fit[name]` answers all questions about one outcome.

    Args:
        models: From 2 to 20 models of one table, by name: `Tobit`, `Interval`, `Probit` or
            `Linear`. Their priors are kept.
        priors: Further ones, by the joint summary's names, such as `"cu:zone"` and `"cor[cu,zn]"`.

    Examples:
        >>> models = {"hours": bt.Tobit("hours ~ educ", mroz, lower=0), "city": city}
        >>> effects = bt.Joint(models).fit(seed=1)["hours"].marginal_effects()
    """

    family: JointFamily
    point_result = JointMaximum
    posterior_result = JointPosterior

    @constructor
    def __init__(self, models: Mapping[str, Model], priors: Priors = None):
        _require_members(models)
        self.models = dict(models)
        self.family = JointFamily({name: model.family for name, model in models.items()})
        self.margins = self.family.margins
        self.arguments = {"priors": None}
        self._set_priors(self._with_members_priors(priors))

    def _with_members_priors(self, priors: Priors) -> Priors:
        """As everywhere, the narrower of two keys wins. Of two equal ones, the joint model's."""
        own = {name: model.arguments["priors"] for name, model in self.models.items()}
        if not any(own.values()):
            return priors
        if priors in (None, "flat") and all(chosen == "flat" for chosen in own.values()):
            return "flat"
        if priors == "flat" or "flat" in own.values():
            raise ValueError(
                'priors="flat" concerns the whole joint model. Pass it to Joint, and give its '
                "models no priors; or name the parameters that are to have wide ones."
            )
        if not isinstance(priors, Mapping | None):
            return priors  # which the prior refuses
        merged: dict[str, Prior] = {}
        for name, chosen in own.items():
            merged |= _in_joint_names(self.margins[name], chosen or {})
        return merged | dict(priors or {})

    def __getitem__(self, name: str) -> Outcome:
        return Outcome(self, self.margins[choose("outcome", name, self.margins)])

    @property
    def outcomes(self) -> dict[str, Model]:
        return {name: self[name] for name in self}

    def __iter__(self) -> Iterator[str]:
        return iter(self.margins)

    def prior_predictive(self, *_: Any, **__: Any) -> NoReturn:
        """This concerns one outcome. Name it first, as in `model["cu"]`."""
        raise self.family.needing_an_outcome("prior_predictive()", of="model")

    def to_pymc(self, adjust: Callable[[Any], Any] | None = None, data: Any = None) -> Any:
        if adjust is not None or data is not None:
            raise ValueError(
                "adjust= and data= concern one outcome, and Joint has several. Put further terms "
                f'in the formulas, and predict with fit["{next(iter(self))}"].simulate(data=).'
            )
        return super().to_pymc()

    def _formula_lines(self) -> list[str]:
        lines = []
        for name, member in self.family.members.items():
            formula = member.sample.formulas["formula"].text
            rows = f"{len(member.sample):,} rows: {describe_rows(member)}"
            lines.append(f"{name}: {member.wording.name}, {formula}; {rows}")
        return lines


class Outcome(Model):
    """One outcome of a `Joint`, under its own names. It fits the whole, and gives its part."""

    def __init__(self, joint: Joint, margin: Margin):
        self.joint = joint
        self.margin = margin
        self.family = margin.family
        chosen = joint.prior.by_user
        priors = {own: chosen[name] for own, name in margin.names.items() if name in chosen}
        if _is_flat(joint):
            priors = FlatBut(priors)
        member = joint.models[margin.name]
        self.arguments = member.arguments | {"priors": priors}
        self.prior = JointPrior(self.family.layout, priors, member.prior.defaults)

    def with_priors(self, priors: Priors) -> Self:
        """The other outcomes and the correlations keep theirs."""
        JointPrior(self.family.layout, priors, self.prior.defaults)  # its errors have these names
        is_flat = priors == "flat" or isinstance(priors, FlatBut)
        if is_flat != _is_flat(self.joint):
            raise ValueError(
                "Priors are flat for all outcomes or for none. Give them to the whole joint model."
            )
        own = self.margin.names.values()
        kept = {name: prior for name, prior in self.joint.prior.by_user.items() if name not in own}
        given = _in_joint_names(self.margin, priors if isinstance(priors, Mapping) else {})
        merged = FlatBut(kept | given) if is_flat else kept | given
        return type(self)(self.joint.with_priors(merged), self.margin)

    def _drawn_from_prior(self, rng: np.random.Generator, count: int) -> Array:
        return self.margin.theta(self.joint._drawn_from_prior(rng, count))

    def fit(self, *arguments: Any, **options: Any) -> Any:
        return self.joint.fit(*arguments, **options).outcomes[self.margin.name]

    def mle(self, *arguments: Any, **options: Any) -> Any:
        return self.joint.mle(*arguments, **options).outcomes[self.margin.name]

    def to_pymc(self, adjust: Callable[[Any], Any] | None = None, data: Any = None) -> Any:
        return self.joint.to_pymc(adjust, data)

    def from_idata(self, idata: xr.DataTree) -> Any:
        return self.joint.from_idata(idata).outcomes[self.margin.name]


def _is_flat(model: Model) -> bool:
    return any(choice.prior is None for choice in model.prior.choices)


def _in_joint_names(margin: Margin, priors: Mapping[str, Any]) -> dict[str, Any]:
    return {margin.names.get(key, margin.prefix + key): prior for key, prior in priors.items()}


def _require_members(models: Mapping[str, Model]) -> None:
    if not isinstance(models, Mapping):
        raise ValueError(
            'Give the models by name, as in {"cu": bt.Tobit(...), "zn": bt.Tobit(...)}.'
        )
    if not 2 <= len(models) <= MOST_POSITIONS:
        cure = "Fit one model by itself" if len(models) < 2 else "Fit them in smaller sets"
        raise ValueError(
            f"Joint takes from 2 to {MOST_POSITIONS} outcomes, not {len(models)}. {cure}."
        )
    for name, model in models.items():
        if not (isinstance(name, str) and name.strip()) or set(name) & set(_RESERVED):
            raise ValueError(
                f"An outcome's name is text without any of {' '.join(_RESERVED)}, not {name!r}."
            )
        reason = _why_not_a_member(model)
        if reason:
            raise ValueError(f"Joint cannot take {name!r}: {reason}.")


def _why_not_a_member(model: Any) -> str | None:
    kind = type(model).__name__
    if not isinstance(model, Model):
        return f"it is a {kind}. Pass a model, such as bt.Tobit(...), before fit() or mle()"
    if not isinstance(model, Tobit | Interval | Probit | Linear):
        cure = "Use Probit" if kind == "Logit" else "Fit it alone"
        return (
            f"{kind} is not one latent outcome with a normal error, as Tobit, Interval, Probit and "
            f"Linear are. {cure}"
        )
    arguments = model.arguments
    if model.family.dependence:
        term = model.family.dependence.covariance.words.spelling
        return (
            f"{term} correlates the errors of different rows, and Joint those of one row. Write a "
            "term such as (1 | id) in its place, or pass cluster= to mle() or fit()"
        )
    if arguments.get("errors", "normal") != "normal":
        return "the errors must be jointly normal. Leave errors= out"
    if arguments.get("scale"):
        return "all rows share one covariance of the errors. Leave scale= out"
    for option in ("endogenous", "censored_predictors"):
        if arguments.get(option):
            return f"{option}= has equations of its own. Leave it out, or fit this model alone"
    if isinstance(model.family.sample.weighting, Frequencies):
        return (
            "it takes no Frequencies, since each row has its own latent values. Repeat the rows, "
            "as in data.loc[data.index.repeat(data.n)]"
        )
    return None
