"""From a family's responses to its blocks, its parameter vector, and its coordinates."""

from collections.abc import Iterable, Sequence

from bayestobit.blocks.assembly import blocks_of_formulas
from bayestobit.blocks.collection import Blocks
from bayestobit.blocks.covariance import Covariance
from bayestobit.blocks.identified import require_errors_within_groups, require_identified_variances
from bayestobit.blocks.predictors import Equation, Predictor
from bayestobit.data.sample import Sample
from bayestobit.families.responses import LatentResponse, Response
from bayestobit.likelihood.layout import Layout
from bayestobit.numerics.olsen import Olsen, ScaledEquation


def _equation_of(response: Response) -> Equation:
    has_additive_errors = isinstance(response, LatentResponse)
    return Equation(response.predictors[0], response.scale if has_additive_errors else None)


def blocks_of(sample: Sample, responses: Sequence[Response], grouped_keys: Sequence[str]) -> Blocks:
    """The grouped terms and smooths of the responses' formulas, and of `scale=`."""
    equations = [_equation_of(response) for response in responses]
    for response in responses:
        if response.scale and response.scale.design:
            equations.append(Equation(response.scale))
    return blocks_of_formulas(sample, equations, grouped_keys)


def require_identified_blocks(
    sample: Sample, responses: Sequence[Response], blocks: Blocks
) -> None:
    for response in responses:
        equation = _equation_of(response)
        require_identified_variances(blocks, equation, response.observed.seen, sample)
        require_errors_within_groups(blocks, equation, response.observed)


def layout_of(
    predictors: Sequence[Predictor],
    blocks: Blocks,
    derived_names: Sequence[str],
    of_errors: Sequence[Covariance] = (),
) -> Layout:
    """The `predictors` and then the blocks' hyperparameters. Degrees of freedom stay last."""
    if predictors[-1].role == "nu":
        ordered = [*predictors[:-1], *blocks.hyperparameters, predictors[-1]]
    else:
        ordered = [*predictors, *blocks.hyperparameters]
    taken_names = list(derived_names)
    if blocks.groupings:
        taken_names += ["icc", "inverse_mills"]
    covariances = [component.covariance for block in blocks for component in block.components]
    return Layout(ordered, taken_names, [*of_errors, *covariances])


def olsen_coordinates(sample: Sample, responses: Iterable[Response], layout: Layout) -> Olsen:
    """Olsen's (1978) coordinates, for the equations that have enough rows to fix their scale."""
    equations = []
    for response in responses:
        scale = response.scale
        power = response.olsen_power
        if not scale or not power or scale.key not in layout.slices:
            continue
        if scale.design and not scale.design.has_intercept:
            continue
        at = layout.slices[response.names.key]
        uncensored_rows = sample.weights @ response.observed.bounded
        if uncensored_rows >= power * (at.stop - at.start) + 3:
            equations.append(ScaledEquation(at, layout.slices[scale.key].start, power))
    return Olsen(tuple(equations))
