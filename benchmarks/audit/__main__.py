"""python -m benchmarks.audit [--seed 1] [--fits 3000] [--only 17 230]

Prints each miss as it comes, then the counts by model, and the refusals by their cause.
"""

import argparse
import os
import re
import signal
import time

os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TQDM_DISABLE": "1"}

import joblib
import pandas as pd

from benchmarks.audit.draw import draw
from benchmarks.audit.verdicts import time_is_up, verdict

_GIVE_UP = 150  # seconds for the package and the judge together


def run(seed, number):
    case, start = draw(seed, number), time.perf_counter()
    signal.signal(signal.SIGALRM, time_is_up)
    signal.alarm(_GIVE_UP)
    found = verdict(case, number)
    signal.alarm(0)
    return {
        "number": number,
        "Model": case.model,
        "posterior": case.method == "fit",
        "real": not case.source.startswith("simulated"),
        "case": str(case),
        "total_seconds": time.perf_counter() - start,
        **found._asdict(),
    }


def summarise(table):
    counts = pd.DataFrame(
        {
            "Fits": 1,
            "On real data": table.real,
            "Posteriors": table.posterior,
            "On NUTS": table.engine == "nuts",
            "Refused": table.outcome == "refused",
            "Not judged": table.outcome == "not judged",
            "Missed": table.outcome.str.startswith("miss"),
        }
    )
    counts = counts.groupby(table.Model).sum()
    counts.loc["All"] = counts.sum()
    print(
        "", counts.to_markdown(), f"\nThe longest fit took {table.seconds.max():.0f} s.\n", sep="\n"
    )
    causes = table.detail[table.outcome == "refused"]
    print(causes.map(lambda text: re.sub(r"\S*\d\S*", "_", text)[:80]).value_counts().to_string())


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--fits", type=int, default=3000)
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of single cases")
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--csv", help="a file for every case's verdict")
    options = parser.parse_args()
    jobs = (joblib.delayed(run)(options.seed, n) for n in options.only or range(options.fits))
    rows = []
    for row in joblib.Parallel(options.jobs, return_as="generator_unordered", batch_size=1)(jobs):
        rows.append(row)
        if row["outcome"] not in ("agrees", "refused"):
            print(
                "{number} {outcome} ({seconds:.1f} s {engine}): {detail}\n    {case}".format(**row)
            )
    table = pd.DataFrame(rows).sort_values("number")
    summarise(table)
    if options.csv:
        table.to_csv(options.csv, index=False, encoding="utf-8")


if __name__ == "__main__":
    main()
