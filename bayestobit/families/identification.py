"""What a method or a feature requires of a family."""

from bayestobit.arguments import first_few
from bayestobit.data.sample import Sample
from bayestobit.families.responses import Response


def require_enough_rows(sample: Sample, response: Response, method: str) -> None:
    """Refuse `method`, which has no prior to lean on, if the rows are too few."""
    predictor = response.predictors[0]
    rows = sample.weights @ response.observed.seen
    needed = len(predictor.names)
    if response.scale is not None:
        needed += 1
    if rows < needed or (predictor.basis and predictor.basis.underdetermined):
        raise ValueError(
            f"Too few rows for {method}: there are more coefficients "
            f"({first_few(predictor.names)}) than {rows:,.0f} rows can determine. "
            "Remove terms, or use fit() with the default priors."
        )
