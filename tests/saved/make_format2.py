"""Writes tests/saved/format2. It must run on commit eaf86b9, the release of format 2.

The cases are inputs that later releases refuse or read differently.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayestobit as bt

ROWS = 120
r = np.random.default_rng(0)
x, z, z2, u, v, e, noise = r.standard_normal((7, ROWS))
ids = np.arange(ROWS) // 4
latent = 0.5 + x + e
conc = np.exp(latent)
d = pd.DataFrame({"x": x, "z": z, "z2": z2, "u": u, "y": latent.clip(0), "id": ids})
d = d.assign(
    dose=z + u + v,
    other=z2 + noise,
    treated=(z + v > 0) * 1,
    grouped=(latent + r.standard_normal(30)[ids]).clip(0),
    n=r.integers(1, 9, ROWS),
    kind=r.choice(["a", "b"], ROWS),
    visit=list("abcd") * 30,
    psu=ids // 2,
    stratum=ids // 15,
    population=np.where(ids < 15, 100, 5000),
    first_psu_only=np.where(ids < 4, 1.5, 0.0),
    half=np.where(ids < 16, 1.5, 0.0),
    mixed_id=pd.Series([str(i) if row % 2 else i for row, i in enumerate(ids)], dtype=object),
    sas_dummy=np.where(z > 0, 1, 2.0**-260),
    low=conc < 1,
    high=conc > 3,
    filled=np.where(conc < 1, 0.25, conc),
    capped=conc.clip(None, 3),
    mic=["<=0.5" if c < 0.5 else ">4" if c > 4 else f"{2 ** np.ceil(np.log2(c)):g}" for c in conc],
    reported=["<1.5" if c < 1.5 else f"{c:.3f}" for c in conc],
    cost=np.where(z > -0.5, np.exp(0.3 * x + e), 0),
)
tall = pd.DataFrame({"z": r.integers(0, 2, 1500), "v": r.standard_normal(1500)})
tall["treated"] = (0.4 * tall.z + tall.v > 0.2) * 1
tall["y"] = 8.0 * (r.random(1500) < 0.4) + r.normal(0, 0.5, 1500) + 0.5 * tall.v
horseshoe = {"coefficients": bt.Horseshoe(nonzero=1)}


def tobit(formula, **options):
    return lambda: bt.Tobit(formula, d, lower=0, **options)


CASES = {
    "instrument_offset": tobit("y ~ dose + offset(u)", endogenous="dose ~ z"),
    "instrument_smooth": tobit("y ~ dose + s(x, k=5)", endogenous="dose ~ z"),
    "instrument_group": tobit("grouped ~ dose + (1 | id)", endogenous="dose ~ z"),
    "instrument_sum": tobit("y ~ dose + other", endogenous="dose + other ~ z + z2"),
    "instrument_no_intercept": tobit("y ~ 0 + dose + x", endogenous="dose ~ 0 + z"),
    "instrument_binary": lambda: bt.Linear("y ~ treated", tall, endogenous="treated ~ z"),
    "intercept_back": tobit("grouped ~ 0 + x + z + (1 | id) - z"),
    "frequencies_centred": tobit("y ~ scale(x) + bs(z, df=4) + poly(u, 2)", weights="n"),
    "frequencies_smooth": tobit("y ~ s(x, k=5)", weights=bt.Frequencies("n")),
    "unidentified": lambda: bt.Linear("grouped ~ x + (0 + visit | psu)", d[d.id % 2 == 0]),
    "offset_in_bar": tobit("grouped ~ x + (offset(x) | id)"),
    "uncorrelated_category": tobit("grouped ~ x + (kind || id)"),
    "not_monotone": lambda: bt.Tobit("I((reported - 1)**2) ~ x", d),
    "clustered": tobit("y ~ x + z"),
    "clustered_clad": lambda: bt.CLAD("y ~ x", d, lower=0),
    "small_linear": lambda: bt.Linear("z ~ x", d[:6]),
    "gamma": lambda: bt.Hurdle("cost ~ x", d, amount="gamma"),
    "fpc_alone": tobit("y ~ x", weights=bt.Survey(strata="stratum", fpc="population")),
    "one_cluster": tobit("y ~ x", weights=bt.Survey("first_psu_only", cluster="stratum_psu")),
    "half_the_clusters": tobit("y ~ x", weights=bt.Survey("half", cluster="psu")),
    "logged": lambda: bt.Tobit("log10(reported) ~ x", d),
    "horseshoe": tobit("y ~ x + z + z2 + u", priors=horseshoe),
    "mixed_ids": tobit("grouped ~ x + (1 | mixed_id)"),
    "sas_zeros": lambda: bt.Linear("y ~ x + log(sas_dummy)", d),
    "filled": lambda: bt.Tobit("log(filled) ~ x", d, censored="low"),
    "flag_on_largest": lambda: bt.Tobit("log(capped) ~ x", d, censored="high"),
    "dilutions": lambda: bt.Tobit("log2(mic) ~ x", d),
}
d["stratum_psu"] = ids // 4
CLUSTERED = {"cov": "cluster", "cluster": "psu"}
OPTIONS = {
    "clustered": {"fit": CLUSTERED, "mle": CLUSTERED},
    "clustered_clad": {"mle": CLUSTERED},
    "horseshoe": {"fit": {}},
    "one_cluster": {"mle": {}},
    "unidentified": {"mle": {}},
    "instrument_binary": {"mle": {}},
}

warnings.simplefilter("ignore")
folder, expected = Path(sys.argv[1]), {}
for name, build in CASES.items():
    model = build()
    for kind, options in OPTIONS.get(name, {"fit": {}, "mle": {}}).items():
        if kind == "fit":
            result = model.fit(draws=40, chains=2, seed=1, **options)
        else:
            result = model.mle(**options)
        result.save(folder / f"{name}_{kind}.nc")
        summary = result.summary().iloc[:, :4]
        expected[f"{name}_{kind}"] = {
            "names": list(summary.index),
            "summary": summary.to_numpy().tolist(),
            "effects": result.marginal_effects().summary().to_numpy().tolist(),
            "latent": result.predict(which="latent").summary().to_numpy()[:3].tolist(),
            "priors": dict(model.prior.table()),
            "rows": result.nobs,
        }
lines = (f"{json.dumps(name)}: {json.dumps(case)}" for name, case in expected.items())
(folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
