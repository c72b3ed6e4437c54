"""The result of `fit()`."""

from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from bayestobit.inference.idata import by_draw, to_dataset
from bayestobit.inference.nuts import diagnostics
from bayestobit.inference.uncertainty import Draws
from bayestobit.maths.jets import Array
from bayestobit.results.result import Model, Result


class Posterior(Result):
    """Draws from a model's posterior.

    Attributes:
        engine: `"fast"`, `"nuts"`, or `"external"` for draws given to `from_idata`.
    """

    uncertainty: Draws

    def __init__(
        self,
        model: Model,
        natural: Array,
        engine: str,
        method: str,
        notes: list[str],
        source: xr.DataTree | Array,
    ):
        """`natural` is chains x draws x parameters. `source` is their tree, or which were moves."""
        theta = model.family.layout.from_natural(natural.reshape(-1, natural.shape[2]))
        super().__init__(model, Draws(theta, len(natural)), notes)
        self.engine, self.method, self._natural, self._source = engine, method, natural, source

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws as ArviZ's tree, with the log prior and the observed data."""
        layout, shape = self.family.layout, self._natural.shape
        if isinstance(self._source, xr.DataTree):
            groups = {name: node.to_dataset() for name, node in self._source.children.items()}
        else:
            groups = {
                "posterior": to_dataset(layout, self._natural),
                "sample_stats": by_draw({"accepted": ((), self._source)}),
            }
        log_prior = to_dataset(
            layout, self.model.prior.against_flat(self.uncertainty.theta).reshape(shape)
        )
        groups["log_prior"] = log_prior.assign_coords(
            {d: groups["posterior"][d] for d in ("chain", "draw")}
        )
        groups.setdefault(
            "observed_data",
            xr.Dataset({"y": ("row", self.family.outcome)}, {"row": np.arange(self.nobs)}),
        )
        return xr.DataTree.from_dict(groups)

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """Each parameter's bulk and tail effective sample size, and R-hat."""
        index, values = self.parameter_values()
        return diagnostics(values.T.reshape(*self._natural.shape[:2], -1)).set_axis(index)

    def summary(self, prob: float = 0.95, interval: str = "eti") -> pd.DataFrame:
        """Each parameter's posterior mean, SD and interval, with its ESS and R-hat.

        Args:
            prob: The interval's probability.
            interval: `"eti"` for equal tails, or `"hdi"` for the highest density.
        """
        return self.parameters().summary(prob, interval).join(self.diagnostics)

    def describe_fit(self) -> str:
        chains, draws, _ = self._natural.shape
        return f"Posterior: {chains} chains of {draws:,} draws from {self.method}"
