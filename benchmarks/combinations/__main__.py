"""python -m benchmarks.combinations recovery identities size [--only TEXT] [--seed N]

Each result is a line of the file `--log`. A run goes on where that file ends.
"""

import argparse
import json
import re
import signal
import time
import traceback
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.combinations import checks
from benchmarks.combinations.table import FEATURES, MODELS, cells

# Tests at a boundary, predictive checks and intervals of SDs need only stay under 8%.
EXACT_LEVELS = ("test", "mle interval", "fit interval")


def size(cell, seed, seconds, most):
    """For each kind, the share of misses in each data set."""
    shares, end = defaultdict(list), time.process_time() + seconds
    first = 4 * most * (seed * len(cells()) + cells().index(cell)) + cells().index(cell) % 4
    for replication in range(most):
        for kind, missed in checks.misses(cell, first + replication).items():
            shares[kind] += [float(np.mean(missed))] if missed else []
        if time.process_time() > end:
            break
    return shares


class OutOfTime(BaseException):
    """Not a TimeoutError, which `load()` would take for a fault of its file."""


def out_of_time(*_):
    calls = [frame.name for frame in traceback.extract_stack() if "bayestobit" in frame.filename]
    raise OutOfTime(" > ".join(name for name in calls[:14] if name not in ("watched", "limited")))


def run(check, cell, options):
    record, start = {"check": check, "cell": list(cell), "faults": []}, time.process_time()
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        signal.signal(signal.SIGALRM, out_of_time)
        signal.alarm(options.limit)
        try:
            if check == "size":
                record["shares"] = size(cell, options.seed, options.seconds, options.replications)
            elif check == "refusal":
                record["faults"] = checks.refusal(cell)
            else:
                seed = [options.seed, cells().index(cell)]
                record["faults"] = getattr(checks, check)(cell, seed)
        except OutOfTime as where:
            record["unfinished"] = str(where)
        except Exception as error:
            record["faults"] = [f"{type(error).__name__}: {error}"]
    signal.alarm(0)
    return record | {"seconds": round(time.process_time() - start, 1)}


def level(shares, kind):
    """The rate in percent and the count of data sets, with a mark if it is out of range."""
    rate, count = np.mean(shares), len(shares)
    error = max(np.std(shares), 0.1 if "interval" in kind else 0.22) / np.sqrt(count)
    is_off = rate - 3 * error > 0.08 or (kind in EXACT_LEVELS and rate + 3 * error < 0.03)
    is_off &= count >= 10
    return f"{100 * rate:.1f} ({count:,}){' !' if is_off else ''}"


def summarise(records):
    done, failed = Counter(r["check"] for r in records), Counter()
    for record in records:
        failed[record["check"]] += bool(record["faults"])
        for fault in record["faults"]:
            print("{}, {}: {} + {}: {}".format(record["check"], *record["cell"], fault[:300]))
    unfinished = Counter(record["check"] for record in records if "unfinished" in record)
    for check, count in done.items():
        print(
            f"{check}: {count} cells, {failed[check]} with a fault, {unfinished[check]} unfinished"
        )
    pooled = defaultdict(lambda: defaultdict(list))
    for record in records:
        for kind, shares in record.get("shares", {}).items():
            if shares and level(shares, kind).endswith("!"):
                print("size, {}: {} + {}: {} {}".format(*record["cell"], kind, level(shares, kind)))
            for name in ("all", *record["cell"]):
                pooled[name][kind] += shares
    rows = {
        name: {kind: level(shares, kind) for kind, shares in pooled[name].items() if shares}
        for name in ("all", *FEATURES, *MODELS)
        if name in pooled
    }
    if rows:
        print(pd.DataFrame.from_dict(rows, "index").fillna("").to_markdown())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", choices=["refusal", "recovery", "identities", "size"])
    parser.add_argument("--only", default="", help="a regular expression for the cells")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--replications", type=int, default=1000, help="of size, in each cell")
    parser.add_argument("--seconds", type=float, default=60, help="for size, in each cell")
    parser.add_argument("--limit", type=int, default=600, help="seconds for a check of a cell")
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--log", type=Path, default=Path("combinations.jsonl"))
    options = parser.parse_args()
    options.log.touch()
    records = [json.loads(line) for line in options.log.read_text().splitlines()]
    done = {(record["check"], *record["cell"]) for record in records}
    chosen = [cell for cell in cells() if re.search(options.only, str(cell))]
    jobs = [
        joblib.delayed(run)(check, chosen[i], options)
        for check in options.checks
        for i in np.random.default_rng(0).permutation(len(chosen))
        if (check == "refusal") == bool(chosen[i].refusal) and (check, *chosen[i]) not in done
    ]
    for record in joblib.Parallel(options.jobs, return_as="generator_unordered", batch_size=1)(
        jobs
    ):
        records.append(record)
        with options.log.open("a") as log:
            print(json.dumps(record), file=log)
    summarise(records)


if __name__ == "__main__":
    main()
