"""A model's formulas, parsed among the columns of its data."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from bayestobit.data.table import Table
from bayestobit.formula.censored_predictors import equation_texts
from bayestobit.formula.expressions import column_expression
from bayestobit.formula.instruments import full_stages, stage_texts
from bayestobit.formula.parsing import Formula, one_term_formula, parse, sides
from bayestobit.formula.stage_terms import with_labels

_OPTIONAL = ("scale", "participation")  # the formulas that may be None


class ModelFormulas(NamedTuple):
    """Both by key: the formulas that the model was given, and its first stages."""

    equations: dict[str, Formula]
    first_stages: dict[str, Formula]


def parse_model(
    texts: Mapping[str, str | None], endogenous: Any, source: Table, reserved: list[str]
) -> ModelFormulas:
    """Parse all of a model's formulas. No dot takes in the `reserved` columns, or an instrument."""
    given_texts = dict(enumerate(stage_texts(endogenous, source.reading)))
    given_stages = list(_parse_together(given_texts, source, reserved).values())
    instruments = variables_in(given_stages)
    equations = _parse_together(texts, source, reserved + instruments)
    if not given_stages:
        return ModelFormulas(equations, {})
    if source.reading.random_terms_enter_first_stages:
        equations["formula"] = with_labels(equations["formula"], "tied")
    full_texts = full_stages(equations["formula"], given_stages, source.reading)
    return ModelFormulas(equations, _parse_together(full_texts, source, reserved))


def parse_predictors(main: Formula, names: Sequence[str], source: Table) -> dict[str, Formula]:
    """The equations of the censored predictors, by key."""
    return _parse_together(equation_texts(main, names, source.reading), source, [])


def variables_in(formulas: Iterable[Formula]) -> list[str]:
    """The variables of some formulas, each once, in the order in which they first occur."""
    return list(dict.fromkeys(name for formula in formulas for name in formula.variables))


def _parse_together(
    texts: Mapping[Any, str | None], source: Table, reserved: list[str]
) -> dict[str, Formula]:
    """Parse several equations, so that no dot takes in another equation's outcome."""
    index_levels = [name for name in source.index.names if name is not None]
    columns = dict.fromkeys([*source.names, *index_levels])
    reserved = reserved + [name for name in index_levels if name not in source.names]
    given: dict[str, Any] = {
        key: text for key, text in texts.items() if text is not None or key not in _OPTIONAL
    }
    if len(given) > 1:
        left_sides = [sides(text)[0] for text in given.values() if isinstance(text, str)]
        for left in left_sides:
            outcome = parse(f"{left} ~ 1", columns, (), source.saved_format).outcome
            if outcome:
                reserved += outcome.variables
    return {key: parse(text, columns, reserved, source.saved_format) for key, text in given.items()}


def parse_end(text: str, source: Table) -> Formula:
    """One end of a bracket: a column, or a function of one such as `log(low)`."""
    is_call = isinstance(text, str) and "(" in text and text not in source.names
    if not is_call:
        source.require(text)
        return one_term_formula(text, column_expression(text))
    outcome = parse(f"{text} ~ 1", source.names, (), source.saved_format).outcome
    assert outcome
    return outcome
