"""ArviZ's effective sample sizes and R-hat, as a summary shows them."""

import numpy as np
import pandas as pd

from bayestobit.numerics.autodiff import Array


@np.errstate(all="ignore")
def mixing_table(values: Array) -> pd.DataFrame:
    """Of chains x draws x quantities."""
    from arviz_stats.base import array_stats

    chains = values
    if len(values) == 1:  # one chain is still compared with itself, half against half
        even_length = values.shape[1] // 2 * 2
        chains = np.concatenate(np.split(values[:, :even_length], 2, axis=1))
    axes = {"chain_axis": 0, "draw_axis": 1}
    return pd.DataFrame(
        {
            "ess_bulk": array_stats.ess(values, **axes),
            "ess_tail": array_stats.ess(values, method="tail", prob=(0.05, 0.95), **axes),
            "r_hat": array_stats.rhat(chains, **axes),
        }
    )
