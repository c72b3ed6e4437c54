"""The No-U-Turn sampler (Hoffman and Gelman, 2014), as nutpie runs it on the PyMC model."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from bayestobit.families.family import Family
from bayestobit.sampling.centre import rough_mode
from bayestobit.sampling.convergence import USABLE, diagnose, slowest_effects
from bayestobit.sampling.independence.posterior import misweighed_modes
from bayestobit.sampling.run import Method, Request, Run
from bayestobit.sampling.target import Target

_EFFORTS = ({"tune": 1000, "target_accept": 0.9}, {"tune": 2000, "target_accept": 0.99})
_WORTH_REPEATING = 1000  # draws; fewer cannot pass the check, however good they are
_METHOD = Method("nuts", "NUTS (nutpie)", "NUTS (nutpie)")


def with_faults(family: Family, run: Run) -> Run:
    """A run of a tree, with what is wrong with it in words."""
    assert run.tree is not None
    statistics: Any = run.tree.children.get("sample_stats", {})
    divergences = int(np.sum(statistics.get("diverging", 0)))
    faults = [f"{divergences} divergent transitions"] if divergences else []
    names = list(family.layout.names)
    values = np.moveaxis(run.natural, 2, 0)
    chains, draws = run.shape
    if run.effects and len(run.with_effects) == draws:
        effect_names, effects = slowest_effects(run.effects, chains)
        names += effect_names
        values = np.concatenate([values, effects])
    faults += diagnose(values).faults(USABLE, names)
    if not faults:
        return run
    message = (
        f"The draws may not represent the posterior: {', '.join(faults)}. "
        "Take more draws, simplify the model, or use more informative priors."
    )
    return replace(run, faults=[message])


def sample_by_nuts(target: Target, request: Request) -> Run:
    """A run with faults is repeated once, with smaller steps, and then returned as it is."""
    import nutpie

    from bayestobit.pymc.model import build

    family = target.family
    model, starts = build(family, target.prior, rough_mode(target), handles=False)
    with warnings.catch_warnings(action="ignore"):  # compilers' remarks, on which users cannot act
        compiled = nutpie.compile_pymc_model(model, initial_points=starts)
        for effort in _EFFORTS:
            tree = _nutpie_tree(compiled, request, effort)
            run = with_faults(family, Run.of_tree(family, tree, _METHOD))
            if not run.faults or request.chains * request.draws < _WORTH_REPEATING:
                break
    if target.is_marginal:
        points = family.layout.points(run.theta(family))
        if fault := misweighed_modes(target, points, request.rng):
            return replace(run, faults=[*run.faults, fault])
    return run


def _nutpie_tree(compiled: Any, request: Request, effort: dict[str, Any]) -> Any:
    import nutpie

    seed = int(request.rng.integers(2**63))
    try:
        return nutpie.sample(
            compiled,
            draws=request.draws,
            chains=request.chains,
            seed=seed,
            save_warmup=False,
            **effort,
        )
    except RuntimeError as error:
        raise ValueError(
            f"NUTS could not run ({str(error).splitlines()[0]}). The rows may be too few "
            "for this model: remove terms, or give more informative priors."
        ) from None
