"""An unbalanced experiment without censoring. Run as a script, it has R write `emmeans.json`."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parent


def experiment(rows=240):
    """A 2 x 2 x 3 design, with a covariate that differs between its cells."""
    rng = np.random.RandomState(0)  # whose stream never changes
    a = rng.choice(["a1", "a2"], rows, p=[0.35, 0.65])
    b = np.where(rng.rand(rows) < np.where(a == "a1", 0.3, 0.6), "b1", "b2")
    c = rng.choice(["c1", "c2", "c3"], rows, p=[0.5, 0.3, 0.2])
    x = rng.gamma(9, size=rows) + 2 * (a == "a2")
    crossing = np.where((a == "a1") == (b == "b1"), 0.8, -0.8)
    y = crossing + 0.5 * (c == "c3") + 0.1 * x + 1.5 * rng.randn(rows)
    return pd.DataFrame({"y": y, "a": a, "b": b, "c": c, "x": x})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        experiment().to_csv(Path(folder, "experiment.csv"))
        script = ["Rscript", HERE.resolve() / "emmeans.R", HERE.resolve() / "emmeans.json"]
        subprocess.run(script, cwd=folder, check=True)
