"""python -m benchmarks.audit.restarts maxima.csv [--seed 11] [--against other.csv]

Records the maximum of each case of the audit in which restarts can matter, without the slow judge.
Against the file of another version of the search, it counts the cases in which each is lower.
"""

import argparse
import os
import time
import warnings

os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TQDM_DISABLE": "1"}

import pandas as pd

from bayestobit.estimation import mle
from benchmarks.audit.draw import draw
from benchmarks.audit.verdicts import LOGLIK, build

_NONE, _SPIKE, _INTERIOR = 0, 1, 2  # the kinds of maximum, from worst to best


def restarts_can_matter(case):
    errors = case.options.get("errors", "normal")
    if case.method != "mle":
        return False
    return bool(
        errors == "t"
        or case.scale
        or "group" in case.options
        or case.model == "Switching"
        or (case.model == "Truncated" and errors != "normal")
    )


def uncorrected_modes(case):
    start = time.process_time()
    try:
        family = build(case).family
        mode = mle.maximum(family).modes[0]
        kind = _SPIKE if mle._spike(family, mode) else _INTERIOR
        loglik = mode.value
    except ValueError:
        kind = _NONE
        loglik = float("nan")
    return {"kind": kind, "loglik": loglik, "seconds": time.process_time() - start}


def misses(table, other):
    """The numbers of the cases in which `other` has a better kind of maximum, or a higher one."""
    both_interior = (table.kind == _INTERIOR) & (other.kind == _INTERIOR)
    is_lower = both_interior & (table.loglik < other.loglik - LOGLIK)
    return table.index[is_lower | (table.kind < other.kind)].tolist()


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("csv")
    parser.add_argument("--seed", type=int, default=11)
    parser.add_argument("--fits", type=int, default=1800, help="cases to draw, before the filter")
    parser.add_argument("--grouped", type=int, default=500, help="the same, for slow group= cases")
    parser.add_argument("--against", help="the file of another run that has these cases")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = {}
    for number in range(options.fits):
        case = draw(options.seed, number)
        if "group" in case.options and number >= options.grouped:
            continue
        if restarts_can_matter(case):
            rows[number] = uncorrected_modes(case)
    table = pd.DataFrame.from_dict(rows, orient="index")
    table.to_csv(options.csv, encoding="utf-8")
    print(f"{len(table)} cases in {table.seconds.sum():.0f} s")
    if options.against:
        other = pd.read_csv(options.against, index_col=0, encoding="utf-8").loc[table.index]
        print("Missed here:", misses(table, other))
        print("Missed there:", misses(other, table))


if __name__ == "__main__":
    main()
