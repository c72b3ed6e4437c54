"""One censored predictor: its own equation, and the columns that say what each row shows of it."""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayestobit.blocks.fixed import EquationNames
from bayestobit.blocks.predictors import Predictors
from bayestobit.data.censored_predictors import sides_column
from bayestobit.data.limits import beyond_limits
from bayestobit.data.sample import Sample
from bayestobit.data.units import LeftSide
from bayestobit.families.responses import Unreached
from bayestobit.families.wording import observations, share
from bayestobit.formula.censored_predictors import equation_key, term_of
from bayestobit.formula.design import Design
from bayestobit.formula.expressions import column_expression
from bayestobit.formula.parsing import FormulaTerm, one_term_formula
from bayestobit.notices import DataWarning, notify
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Value


class Keys(NamedTuple):
    """Among the predictors."""

    equation: str
    slope: str  # the term's coefficient in the outcome's equation
    seen: str  # the term at the reported number, which in a censored row is its limit
    side: str  # of that number on which the real one lies
    moved: str  # as `seen`, once an effect has changed the variable
    moved_side: str  # as `side`, which is 0 once an effect has set the variable


class _MovedSides(Design):
    """The column of sides, which changes with the variable that it concerns."""

    is_proportional = True
    variable: str

    def terms_with(self, variables: Collection[str]) -> list[FormulaTerm]:
        return list(self.columns) if self.variable in variables else []

    def is_bare(self, term: FormulaTerm) -> bool:
        return False


class CensoredPredictor:
    """A variable that stands in one monotone term, which is normal given the uncensored terms.

    Attributes:
        column: The term's position in the outcome's design.
        direction: 1 if the term rises with the variable, and -1 if it falls.
    """

    def __init__(self, sample: Sample, name: str):
        self.name = name
        self._sample = sample
        key = equation_key(name)
        self.keys = Keys(key, *(f"{key} {part}" for part in Keys._fields[1:]))
        self.term = sample.outcome_name(key)
        self.column, *others = sample.design("formula").columns[
            term_of(sample.formulas["formula"], name)
        ]
        if others:
            raise ValueError(
                f"{self.term} has several columns, but a censored predictor stands in one, such as "
                f"{name} or log({name})."
            )
        sides = sample.numbers(sides_column(name))
        if not sides.any():
            message = (
                f"No value of {name!r} is marked as censored. If a column flags them, pass "
                f'censored_predictors={{"{name}": "flag"}}.'
            )
            notify(sample.notes, DataWarning, message)
        names = EquationNames(key, key, f"{key} scale", prefix=f"{key}:", sigma=f"{key}:sigma")
        self.response = Unreached(sample, beyond_limits(sample, key, sides), self.term, names)
        self._left_side = LeftSide(sample, np.arange(len(sample)), key)
        self.direction = float(np.sign(np.nanmedian(self._left_side.slopes)))
        self.logarithm = sample.logarithm(key)
        sample.design(key).is_held = True

    @property
    def rows(self) -> str:
        """How many are censored, in words."""
        is_censored = ~self.response.observed.exact
        return f"{self.name} censored in {share(int(is_censored.sum()), len(is_censored))}"

    @property
    def sentence(self) -> str:
        """For a report."""
        is_censored = ~self.response.observed.exact
        censored = observations(int(is_censored.sum()), len(is_censored))
        return (
            f"The predictor {self.name} was known only to lie beyond a limit in {censored}. We "
            f"took {self.term} to be normal given the other terms, and integrated over its range."
        )

    def data(self) -> dict[str, Design]:
        """The columns that are read among the predictors. Effects leave the held ones alone."""
        sample = self._sample
        term = sample.left_side(self.keys.equation)
        column = sides_column(self.name)
        sides = one_term_formula(column, column_expression(column))
        seen = Design(term, sample.frame, frequencies=sample.frequencies)
        seen.is_held = True
        moved_sides = _MovedSides(sides, sample.frame)
        moved_sides.variable = self.name
        return {
            self.keys.seen: seen,
            self.keys.side: Design(sides, sample.frame),
            self.keys.moved: Design(term, sample.frame, frequencies=sample.frequencies),
            self.keys.moved_side: moved_sides,
        }

    def _straightened(self, term: Value) -> Value:
        """Without its logarithm, if it has one."""
        return ad.exp(term * self.logarithm.rate) if self.logarithm else term

    @cached_property
    def can_be_shifted(self) -> bool:
        """Whether each value of the term tells the variable, as with a line or its logarithm.

        A normal square root, say, can be negative.
        """
        if self.response.observed.exact.all():
            return True
        values = self._left_side.recorded
        line = self._straightened(self._left_side(values))
        return abs(np.corrcoef(values, line)[0, 1]) > 1 - 1e-12

    def moved(self, p: Predictors, real: Value) -> Value:
        """The term of a censored row whose `real` one is given, once an effect has changed it."""
        moved, seen, real = map(self._straightened, (p[self.keys.moved], p[self.keys.seen], real))
        stretch = p[self.keys.moved_side] * p[self.keys.side]
        line = (moved - seen * stretch) + real * stretch
        return ad.log(line) * (1 / self.logarithm.rate) if self.logarithm else line
