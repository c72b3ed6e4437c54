"""What a change in one variable does to some quantities, summed over a batch of rows.

Each quantity is a sum of products (weight, value), and changes by weight times the change
in value. A weight of None is 1; other weights give the parts of a decomposition.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from bayestobit.blocks.predictors import Predictors
from bayestobit.data.limits import Window
from bayestobit.estimands.populations import Rows
from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Value

type Products = list[tuple[Value | None, Value]]
type Evaluator = Callable[[Predictors, Window], list[Products]]


class RowBatch(NamedTuple):
    rows: Array
    window: Window
    weights: Array


class Change(Protocol):
    count: int  # of the effects that it gives
    cost: int  # evaluations of the quantities for each row and draw

    def sums(self, batch: RowBatch, theta: Array, jacobian: bool) -> tuple[Array, Array]:
        """Weighted sums (quantities x effects x draws), and if asked their derivatives in theta."""


class Carried(Protocol):
    """A change that can say which parameters it rests on."""

    def parameters_of(self, position: int) -> Array:
        """The coefficients that carry an effect. Those of offsets are negative."""

    def coefficient_of(self, position: int) -> int | None:
        """The parameter that alone is this change of the location, if there is one."""


def as_rows(value: Value, batch: RowBatch, draws: int) -> Array:
    return np.broadcast_to(value, (len(batch.rows), draws))


class Slopes:
    """Derivatives in numeric variables, which all share one pass over the rows."""

    cost = 2

    def __init__(
        self, population: Rows, quantities: Evaluator, names: Sequence[str], relative: bool = False
    ):
        """`relative` slopes are those in the variables' logarithms."""
        self.population, self.quantities, self.count = population, quantities, len(names)
        self.equations = population.family.equations
        # For each equation: derivative columns, and which of them times which coefficient
        # adds to which variable's slope. A variable that is its own term needs no column but 1.
        self._columns: dict[str, Array] = {}
        self._links: dict[str, Array] = {}
        for key, design in self.equations.designs.items():
            columns, links = [np.ones(len(population.weights))], []
            for owner, name in enumerate(names):
                terms = design.terms_with([name])
                bare = [term for term in terms if design.is_bare(term) and not relative]
                links += [(owner, 0, column) for column in design.columns_of(bare)]
                if others := [term for term in terms if term not in bare]:
                    slopes = population.slopes(design, others, name)
                    if relative:
                        slopes = slopes * np.nan_to_num(population.frame[[name]].to_numpy(float))
                    links += [
                        (owner, len(columns) + i, c)
                        for i, c in enumerate(design.columns_of(others))
                    ]
                    columns += list(slopes.T)
            if links:
                self._columns[key], self._links[key] = np.column_stack(columns), np.array(links).T

    def parameters_of(self, position: int) -> Array:
        """The coefficients through which a variable has its slope."""
        return np.concatenate(
            [
                coefficients[owners == position] + self.equations.slices[key].start
                for key, (owners, _, coefficients) in self._links.items()
            ]
        )

    def coefficient_of(self, position: int) -> int | None:
        owners, columns, coefficients = self._links.get("location", np.zeros((3, 0), dtype=int))
        curved = any(
            position in self._links[k][0] for k in self.equations.added if k in self._links
        )
        if curved or list(columns[owners == position]) != [0]:
            return None
        return self.equations.slices["location"].start + coefficients[owners == position].item()

    def sums(self, batch: RowBatch, theta: Array, jacobian: bool) -> tuple[Array, Array]:
        equations, count = self.equations, self.count
        matrices = {key: m[batch.rows] for key, m in self.population.matrices.items()}
        p = equations.by_term(theta, matrices)
        p |= {key: ad.seed(key, p[key], 1 + jacobian) for key in (p if jacobian else self._links)}
        quantities = self.quantities(equations.summed(p), batch.window)
        values = np.zeros((len(quantities), count, len(theta)))
        derivatives = np.zeros((len(quantities), count, theta.shape[1] * jacobian))
        for key, (owners, columns, coefficients) in self._links.items():
            weighted = self._columns[key][batch.rows] * batch.weights[:, None]
            coefficients = coefficients + equations.slices[key].start
            factors, owned = theta.T[coefficients], np.eye(count)[:, owners]
            for q, products in enumerate(quantities):
                for weight, value in products:
                    if (slope := ad.partial(value, key)) is None:
                        continue
                    slope = slope if weight is None else slope * ad.lower_order(weight)
                    totals = (weighted.T @ as_rows(ad.value_of(slope), batch, len(theta)))[columns]
                    values[q] += owned @ (totals * factors)
                    if jacobian:
                        derivatives[q, owners, coefficients] += totals[:, 0]
                        for other, curve in slope.grad.items():
                            scaled = (weighted * curve).T
                            moments = (
                                scaled @ matrices[other]
                                if other in matrices
                                else scaled.sum(1)[:, None]
                            )
                            derivatives[q, :, equations.slices[other]] += owned @ (
                                moments[columns] * factors
                            )
        return values, derivatives


class Contrasts:
    """Discrete changes of one variable from its base level; or, with no other level, means."""

    shifted_key = ""  # the one predictor that each level moves, if it moves all rows alike

    def __init__(
        self, population: Rows, quantities: Evaluator, name: str = "", levels: Sequence[Any] = ()
    ):
        self.population, self.quantities, self.name = population, quantities, name
        self.count = max(len(levels) - 1, 1)
        self.equations, self.cost = population.family.equations, max(len(levels), 1)
        self._moved: dict[str, Array] = {}
        self._settings: list[dict[str, Array]] = [{} for _ in levels]
        for key, design in self.equations.designs.items():
            if terms := design.terms_with([name]):
                self._moved[key] = np.array(design.columns_of(terms))
                alone = all(design.formula.variables_of(term) == {name} for term in terms)
                alone &= design.complete is None and not any(map(np.ndim, levels))
                columns = (
                    population.at_levels(design, terms, name, levels)[:, None]
                    if alone
                    else [population.changed(design, terms, name, level) for level in levels]
                )
                for setting, own in zip(self._settings, columns, strict=True):
                    setting[key] = own
                self.shifted_key = key if alone and len(self._moved) == 1 else ""

    @property
    def entries(self) -> Array:
        """Those of theta that the variable's columns in the `shifted_key` meet."""
        return self._moved[self.shifted_key] + self.equations.slices[self.shifted_key].start

    def shifts(self, size: int) -> Array:
        """Each level's shift of that predictor, as a combination of `size` entries of theta."""
        shifts = np.zeros((len(self._settings), size))
        shifts[:, self.entries] = np.vstack([own[self.shifted_key] for own in self._settings])
        return shifts

    def rows_at_base(self) -> Array:
        key = self.shifted_key
        return (self.population.matrices[key][:, self._moved[key]] == self._settings[0][key]).all(
            axis=1
        )

    def parameters_of(self, position: int) -> Array:
        """The coefficients whose columns differ between the base and another level."""
        base, level = self._settings[0], self._settings[position + 1]
        return np.concatenate(
            [
                moved[(base[key] != level[key]).any(axis=0)] + self.equations.slices[key].start
                for key, moved in self._moved.items()
            ]
        )

    def coefficient_of(self, position: int) -> int | None:
        if "location" not in self._moved:
            return None
        step = self._settings[position + 1]["location"] - self._settings[0]["location"]
        moved = np.flatnonzero(step.any(axis=0))
        if len(moved) != 1 or (step[:, moved] != 1).any():
            return None
        return self.equations.slices["location"].start + self._moved["location"][moved].item()

    def sums(self, batch: RowBatch, theta: Array, jacobian: bool) -> tuple[Array, Array]:
        equations, others = self.equations, theta.copy()
        for key, moved in self._moved.items():
            others[:, moved + equations.slices[key].start] = 0
        matrices = {key: m[batch.rows] for key, m in self.population.matrices.items()}
        rest = equations.by_term(others, matrices)

        def scenario(
            tag: str, setting: Mapping[str, Array]
        ) -> tuple[dict[str, Array], list[Products]]:
            columns = {key: m if len(m) == 1 else m[batch.rows] for key, m in setting.items()}
            p = rest | {
                k: rest[k] + m @ theta.T[equations.slices[k]][self._moved[k]]
                for k, m in columns.items()
            }
            seeded = {key: ad.seed(f"{tag} {key}", value, jacobian) for key, value in p.items()}
            return columns, self.quantities(equations.summed(seeded), batch.window)

        base_columns, base = scenario("base", self._settings[0] if self._settings else {})
        values = np.zeros((len(base), self.count, len(theta)))
        derivatives = np.zeros((len(base), self.count, theta.shape[1] * jacobian))
        # Each row's weighted derivative in each predictor, to meet the design in one product.
        slopes = {key: np.zeros((*values.shape[:2], len(batch.rows) * jacobian)) for key in rest}
        for i in range(self.count):
            columns, changes = dict[str, Array](), [products[0][1] for products in base]
            if len(self._settings) > 1:
                columns, level = scenario("level", self._settings[i + 1])
                changes = list(map(_difference, base, level))
            for q, change in enumerate(changes):
                values[q, i] = batch.weights @ as_rows(ad.value_of(change), batch, len(theta))
                for tagged, slope in ad.gradient_of(change).items():
                    tag, key = tagged.split(" ", 1)
                    weighted = batch.weights * np.ravel(slope)
                    slopes[key][q, i] += weighted
                    if (m := (base_columns if tag == "base" else columns).get(key)) is not None:
                        own = weighted.sum() * m[0] if len(m) == 1 else weighted @ m
                        derivatives[q, i, equations.slices[key]][self._moved[key]] += own
        for key, weighted in slopes.items() if jacobian else ():
            shared = weighted @ matrices.get(key, np.ones((len(batch.rows), 1)))
            shared[..., self._moved.get(key, [])] = 0
            derivatives[..., equations.slices[key]] += shared
        return values, derivatives


def _difference(before: Products, after: Products) -> Value:
    """Weights count at their midpoint, with which the parts of a product's change add up."""
    parts = [
        new - old if start is None else (new - old) * (start + end) * 0.5
        for (start, old), (end, new) in zip(before, after, strict=True)
    ]
    return sum(parts[1:], parts[0])
