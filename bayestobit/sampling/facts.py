"""What reports and saved files keep of how draws were made."""

from typing import Literal, NamedTuple


class RunFacts(NamedTuple):
    engine: Literal["fast", "nuts", "external"]
    method: str  # in the package's words
    algorithm: str  # in a paper's
    is_extended: bool = False  # whether their model had further terms, priors or data
    cov: str = "observed"  # and the cluster, as fit() took them
    cluster: str | None = None
    is_exact: bool = False  # whether shortcuts on large data are off
    power: float = 1.0  # of a quasi-likelihood, which makes its dispersion Pearson's
