"""The settings of a fit, which every later call and refit follows."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FitSettings:
    """The keywords of `fit()` and `mle()` that say how the rows are to be treated.

    Attributes:
        cov: As given, or else the model's default.
        cluster: The column that names the clusters.
        exact: Whether the shortcuts on large data are off.
    """

    cov: str = "observed"
    cluster: str | None = None
    exact: bool = False
