"""The random generator for what users pass as `seed=`."""

import numpy as np

type Seed = int | np.random.Generator | np.random.SeedSequence | None


def generator(seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ValueError(
            f"seed= must be a whole number that is not negative, not {seed!r}."
        ) from None
