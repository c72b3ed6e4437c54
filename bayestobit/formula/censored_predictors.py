"""The equations that `censored_predictors=` asks for."""

from collections.abc import Mapping, Sequence
from typing import Any

from bayestobit.arguments import choose
from bayestobit.formula.instruments import other_terms
from bayestobit.formula.parsing import Formula, FormulaTerm
from bayestobit.old_files.reading import Reading

type CensoredPredictors = str | Sequence[str] | Mapping[str, str | None] | None


def flags_by_predictor(given: Any) -> dict[str, str | None]:
    """The column that flags each one's censored rows, or None if its own text does."""
    if given is None:
        return {}
    if isinstance(given, str):
        return {given: None}
    if isinstance(given, list | tuple) and all(isinstance(name, str) for name in given):
        return dict.fromkeys(given)
    if isinstance(given, Mapping) and all(isinstance(flag, str | None) for flag in given.values()):
        return dict(given)
    raise ValueError(
        'censored_predictors= takes a column with text such as "<0.5", a list of them, or a dict '
        'such as {"lead": "flag"} with the name of each one\'s column of flags.'
    )


def equation_key(name: str) -> str:
    return f"predictor[{name}]"


def term_of(main: Formula, name: str) -> FormulaTerm:
    """The one term in which a censored predictor stands."""
    choose("variable in censored_predictors=", name, main.variables)
    terms = [term for term in main.terms if name in main.variables_of(term)]
    uses = [factor for factor in main.every_expression if name in factor.variables]
    is_alone = len(terms) == 1 and len(uses) == 1 and main.variables_of(terms[0]) == {name}
    if not is_alone or name in main.categories:
        raise ValueError(
            f"A censored predictor stands in one term of its own, as {name} or log({name}), which "
            f"is taken to be normal. Leave out every other use of {name!r}, such as a square, an "
            "interaction, a smooth or an offset."
        )
    return terms[0]


def equation_texts(main: Formula, names: Sequence[str], reading: Reading) -> dict[str, str]:
    """By key, a formula for each predictor's term, given the terms that are not censored."""
    right = " + ".join(dict.fromkeys(other_terms(main, set(names), reading))) or "1"
    return {equation_key(name): f"{main.shown(term_of(main, name))} ~ {right}" for name in names}
