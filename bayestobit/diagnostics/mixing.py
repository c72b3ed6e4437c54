"""ArviZ's effective sample sizes and R-hat, as a summary shows them."""

import numpy as np
import pandas as pd

from bayestobit.numerics.autodiff import Array


@np.errstate(all="ignore")
def mixing_table(values: Array) -> pd.DataFrame:
    """Of chains x draws x quantities."""
    from arviz_stats.base import array_stats

    # One chain is still compared with itself, half against half.
    halves = np.concatenate(np.split(values[:, : values.shape[1] // 2 * 2], 2, axis=1))
    axes = {"chain_axis": 0, "draw_axis": 1}
    return pd.DataFrame(
        {
            "ess_bulk": array_stats.ess(values, **axes),
            "ess_tail": array_stats.ess(values, method="tail", prob=(0.05, 0.95), **axes),
            "r_hat": array_stats.rhat(values if len(values) > 1 else halves, **axes),
        }
    )
