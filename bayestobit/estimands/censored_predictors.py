"""Effects and averages where some rows hide a predictor's value, and those that have no answer."""

from collections.abc import Collection, Mapping
from typing import Any

from bayestobit.blocks.predictors import Predictors
from bayestobit.data.limits import Window
from bayestobit.estimands.changes import Evaluator, Products
from bayestobit.families.censored_predictor import CensoredPredictor
from bayestobit.families.censored_predictors import AtNodes
from bayestobit.families.family import Family
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.cells import along_first_axis, placed, sum_over_first_axis


def _patched(products: Products, of_nodes: Products, nodes: AtNodes) -> Products:
    """The first `products`, with the mean over the `nodes` in their cells; and then any others."""
    mask = nodes.mask
    first: Products = []
    others = products[len(of_nodes) :]
    for (weight, value), (weights, values) in zip(products, of_nodes, strict=False):
        if weight is None or weights is None:
            mean = sum_over_first_axis(values * nodes.shares)
            first.append((None, ad.where(mask, placed(mean, mask), value)))
            continue
        first.append((weight * ~mask, value))
        by_node = zip(
            along_first_axis(weights * nodes.shares), along_first_axis(values), strict=True
        )
        others += [(placed(share, mask), placed(part, mask)) for share, part in by_node]
    return first + others


def at_real_values(family: Family, evaluator: Evaluator) -> Evaluator:
    """Averaged over the values that each row's censored predictors may have.

    Unlike the quantities of the rows' mixtures, these do not depend on a laboratory's limit.
    """
    equations = family.censored_predictors
    if not equations:
        return evaluator

    def evaluate(p: Predictors, window: Window) -> list[Products]:
        quantities = evaluator(equations.as_exact(p), window)
        for nodes in equations.at_nodes(p, window):
            both = zip(quantities, evaluator(nodes.p, nodes.window), strict=True)
            quantities = [_patched(products, of_nodes, nodes) for products, of_nodes in both]
        return quantities

    return evaluate


def _hidden(family: Family) -> dict[str, CensoredPredictor]:
    """The predictors that are censored in some row, by name."""
    members = family.censored_predictors.members if family.censored_predictors else {}
    return {name: m for name, m in members.items() if not m.response.observed.exact.all()}


def with_default_effects(family: Family) -> list[str]:
    """The variables whose effects are given unless `variables=` says otherwise."""
    fixed = [name for name, predictor in _hidden(family).items() if not predictor.can_be_shifted]
    return [name for name in family.sample.variables if name not in fixed]


def slopes_without_mean(family: Family) -> set[str]:
    """That of log(x) averages 1 / x, whose exp(sigma^2 / 2) outgrows the posterior's tail."""
    return {name for name, predictor in _hidden(family).items() if predictor.logarithm}


def require_answerable(family: Family, names: Collection[str], steps: Mapping[str, Any]) -> None:
    """Refuse effects of the variables `names`, of which those without `steps` have slopes."""
    for name, predictor in _hidden(family).items():
        step = steps.get(name, 0.0)
        if name not in names or isinstance(step, tuple | list):
            continue
        if isinstance(step, str):
            reason = "its SD is unknown"
        elif not predictor.can_be_shifted:
            reason = f"a normal {predictor.term} does not say what it is in every row"
        elif predictor.logarithm and isinstance(step, int | float) and step < 0:
            reason = f"a step down can leave {predictor.term} undefined"
        else:
            continue
        raise ValueError(
            f'{name!r} is censored, and {reason}. Compare two values, with change={{"{name}": '
            "(from, to)}."
        )
