"""What a method or a feature requires of a family."""

from bayestobit.arguments import first_few
from bayestobit.families.description import model_title
from bayestobit.families.family import Family


def require_identified(family: Family, method: str) -> None:
    """Refuse `method`, which has no prior to lean on, if an equation's rows are too few."""
    for response in family.responses.values():
        predictor = response.predictors[0]
        rows = family.sample.weights @ response.observed.seen
        needed = len(predictor.names)
        if response.scale is not None:
            needed += 1
        if rows < needed or (predictor.basis and predictor.basis.underdetermined):
            raise ValueError(
                f"Too few rows for {method}: there are more coefficients "
                f"({first_few(predictor.names)}) than {rows:,.0f} rows can determine. "
                "Remove terms, or use fit() with the default priors."
            )


def require_generative(family: Family, feature: str) -> None:
    if not family.is_generative:
        raise ValueError(
            f"{model_title(family)} does not model the outcome's distribution, so it has no "
            f"{feature}."
        )
