"""Models in which a selection equation decides what is seen."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from bayestobit.data.columns import choose
from bayestobit.data.limits import Limit, Limits
from bayestobit.data.sample import Sample
from bayestobit.families.selection import HECKMAN, SWITCHING, Regime, Selection, selected_rows
from bayestobit.inference.mle import PointFit
from bayestobit.inference.two_step import fit_in_two_steps
from bayestobit.models.model import Model
from bayestobit.priors.choices import Priors


def _family(
    data: Any,
    formulas: dict[str, str],
    regimes: Sequence[Regime],
    lower: Limit,
    weights: str | None,
    group: str | None,
) -> Selection:
    limits = Limits(lower)
    needed = {
        r.formula: partial(selected_rows, limits=limits, selected=r.selected) for r in regimes
    }
    return Selection(
        Sample(data, formulas, weights, group, limits.columns, needed), regimes, limits
    )


class _SelectionModel(Model):
    def _estimate(self, cov: str, cluster: str | None, method: str) -> PointFit:
        if choose("method", method, ("ml", "two-step")) == "ml":
            return super()._estimate(cov, cluster, method)
        if not isinstance(self.family, Selection):
            raise ValueError(
                "The two-step method has no random intercepts. Leave group= out, and use "
                f'mle(method="two-step", cov="cluster", cluster={self.arguments["group"]!r}).'
            )
        return fit_in_two_steps(self.family, cov, cluster)


class Heckman(_SelectionModel):
    """Tobit type II: the outcome is seen only in selected rows. Other arguments as in `Tobit`.

    Args:
        formula: The outcome equation. Its outcome may be missing where a row is not selected.
        selection: Such as `"works ~ educ + kids"`, with a 0/1 left side.
        selection_lower: Makes it type III: the left side of `selection` is an amount censored here.
        group: A column whose levels get correlated random intercepts in both equations.
    """

    def __init__(
        self,
        formula: str,
        data: Any,
        selection: str,
        *,
        selection_lower: Limit = None,
        group: str | None = None,
        weights: str | None = None,
        priors: Priors = None,
    ):
        formulas = {"formula": formula, "selection": selection}
        family = _family(data, formulas, HECKMAN, selection_lower, weights, group)
        super().__init__(
            family, selection_lower=selection_lower, group=group, weights=weights, priors=priors
        )


class Switching(_SelectionModel):
    """Tobit type V: selection decides which of two outcomes is seen. Others as in `Heckman`.

    Args:
        formula0: The outcome equation of rows that are not selected.
        formula1: The outcome equation of rows that are.
        selection_lower: Makes it type IV.
    """

    def __init__(
        self,
        formula0: str,
        formula1: str,
        data: Any,
        selection: str,
        *,
        selection_lower: Limit = None,
        weights: str | None = None,
        priors: Priors = None,
    ):
        formulas = {"formula0": formula0, "formula1": formula1, "selection": selection}
        family = _family(data, formulas, SWITCHING, selection_lower, weights, None)
        super().__init__(family, selection_lower=selection_lower, weights=weights, priors=priors)
