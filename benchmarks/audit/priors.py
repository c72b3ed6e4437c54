"""python -m benchmarks.audit.priors [seed] [cases]: the note on default priors, against refits.

Each of the audit's cases on real data is fitted under the defaults, and again with those ten times
as wide. The shift is the largest of an interval's end, as a share of that interval's width.
"""

import signal
import sys
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from bayestobit.diagnostics.default_priors import note_on_defaults
from bayestobit.priors.joint import JointPrior
from bayestobit.sampling.choose import sample
from bayestobit.sampling.run import Request
from bayestobit.sampling.target import Target
from benchmarks.audit.draw import draw
from benchmarks.audit.verdicts import build, time_is_up

_GIVE_UP = 5  # seconds for a case


def widened(prior: JointPrior) -> JointPrior:
    priors = {
        name: law.with_width(10 * law.keywords["sigma"]) if "sigma" in law.keywords else law
        for name, law in prior.defaults.priors.items()
    }
    return JointPrior(prior.layout, None, prior.defaults._replace(priors=priors))


def shift_and_note(model, seed: int) -> tuple[float, bool]:
    """The shift is NaN where the fast samplers cannot draw the wider posterior."""
    family = model.family
    request = Request(4, 1000, np.random.default_rng(seed))
    run = sample(Target(family, model.prior), request, "fast")
    if run is None:
        raise ValueError
    natural = run.natural.reshape(-1, family.layout.size)
    is_noted = bool(note_on_defaults(model.prior, run.theta(family), natural))
    wide = sample(Target(family, widened(model.prior)), request, "fast")
    if wide is None:
        return np.nan, is_noted
    ends, wide_ends = (np.quantile(r.natural, [0.025, 0.975], axis=(0, 1)) for r in (run, wide))
    return float((np.abs(wide_ends - ends) / np.ptp(ends, axis=0)).max()), is_noted


if __name__ == "__main__":
    seed, count = map(int, sys.argv[1:] or (1, 800))
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, time_is_up)
    rows = []
    for number in range(count):
        case = replace(draw(seed, number), priors=None)
        signal.alarm(_GIVE_UP)
        try:
            if not case.source.startswith("simulated") and len(case.data) < 1000:
                rows.append(shift_and_note(build(case), number))
        except (ValueError, TimeoutError):
            continue
    signal.alarm(0)
    table = pd.DataFrame(rows, columns=["shift", "noted"])
    classes = pd.cut(table["shift"], [0, 0.1, 0.25, np.inf])
    print(table.noted.groupby(classes, dropna=False, observed=True).agg(["size", "sum"]))
