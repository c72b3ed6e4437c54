"""What a model must meet to be handed to PyMC, and the rows that it is built on."""

from collections.abc import Callable
from typing import Any

from bayestobit.data.table import Table
from bayestobit.estimands.predictions import new_rows
from bayestobit.families.family import Family
from bayestobit.families.identification import require_generative
from bayestobit.notices import IdentificationWarning, notify
from bayestobit.results.assumptions import UNADJUSTED
from bayestobit.sampling.centre import rough_mode
from bayestobit.sampling.target import Target


def refuse_survey(family: Family, feature: str) -> None:
    if family.sample.survey:
        raise ValueError(
            f"{feature} would take a survey's rows for independent, and give too narrow "
            "intervals. Use fit()."
        )


def to_pymc(target: Target, adjust: Callable[[Any], Any] | None, data: Any) -> Any:
    """The `pymc.Model` of `target`, on the fitted rows or on `data`."""
    from bayestobit.pymc.model import OtherRows, build

    family = target.family
    refuse_survey(family, "to_pymc()")
    if family.is_quasi_likelihood:
        notify([], IdentificationWarning, UNADJUSTED.format("to_pymc()"))
    if adjust is not None or data is not None:
        require_generative(family, "adjust= or data=")

    other_rows = None
    if data is not None:
        table = Table(data)
        matrices, limits, is_complete = new_rows(family, table)
        if len(matrices) < len(family.equations.designs):
            raise ValueError("In to_pymc(), data= needs the instruments too.")
        if not is_complete.all():
            count = (~is_complete).sum()
            raise ValueError(f"{count:,} row(s) of data= lack a variable. Drop them.")
        levels = {grouping: grouping.shared_in(table) for grouping in family.groupings}
        places = family.dependence.places_in(table) if family.dependence else None
        other_rows = OtherRows(matrices, limits, levels, places)
    return build(family, target.prior, rough_mode(target), adjust, other_rows)[0]
