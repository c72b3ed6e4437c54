"""Time bayestobit beside its peers: `python -m benchmarks [section ...]`.

Each section rewrites its table, in the manual or in results.md beside this file. The method and
set-up are in docs/benchmarks.md.
"""

import os

for _variable in ("OMP", "OPENBLAS", "RAYON", "NUMBA"):
    os.environ[f"{_variable}_NUM_THREADS"] = "1"  # before any library starts its threads
os.environ |= {"POLARS_MAX_THREADS": "1", "TQDM_DISABLE": "1"}

import sys  # noqa: E402

from benchmarks.pages import DOCS, RESULTS, write_table  # noqa: E402
from benchmarks.sections import SECTIONS  # noqa: E402

IN_MANUAL = ("tobit", "multilevel", "maximal", "correlated", "analysis", "mle", "versions")
PAGES = dict.fromkeys(IN_MANUAL, DOCS / "benchmarks.md") | {"slow": DOCS / "limits.md"}

for name in sys.argv[1:] or SECTIONS:
    write_table(PAGES.get(name, RESULTS), name, SECTIONS[name]())
