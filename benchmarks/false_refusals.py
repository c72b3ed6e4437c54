"""How often right data are refused, or doubted: python -m benchmarks.false_refusals [COUNT]

Each check meets COUNT simulated data sets, of 8 to 2,000 rows, and of which half have under 130.
"""

import sys
import warnings

import numpy as np
import pandas as pd

import bayestobit as bt


def rows(rng, least=8):
    return int(np.exp(rng.uniform(np.log(least), np.log(2000))))


def concentrations(rng):
    """From one to three laboratories and two zones, and rounded as reports are."""
    count = rows(rng)
    x, zone = rng.standard_normal(count), rng.random(count) < 0.5
    noise = [rng.standard_normal(count), np.log(rng.gamma(2, size=count)), rng.standard_t(5, count)]
    real = np.exp(
        0.3 * x + rng.uniform(0, 2) * zone + rng.uniform(0.4, 1.5) * noise[rng.integers(3)]
    )
    unit = 10 ** rng.uniform(-1, 2)
    limits = np.quantile(real, rng.uniform(0.05, 0.8, rng.integers(1, 4)))
    limit = np.array([float(f"{unit * v:.{rng.integers(1, 3)}g}") for v in limits])
    limit, real = rng.choice(limit, count), unit * real
    digits = rng.choice([1, 2, 3, 9])
    rounded = np.maximum([float(f"{value:.{digits}g}") for value in real], limit)
    low = real < limit
    return pd.DataFrame({"x": x, "low": low, "conc": np.where(low, limit, rounded)})


def flags(rng):
    bt.Tobit(
        rng.choice(["log(conc)", "conc", "sqrt(conc)"]) + " ~ x",
        concentrations(rng),
        censored="low",
    )


def text(rng):
    data = concentrations(rng)
    bt.Tobit(
        "log(conc) ~ x",
        data.assign(conc=np.where(data.low, "<", "") + data.conc.map("{:g}".format)),
    )


def random_terms(rng):
    """Panels with dropouts, whose times identify a random slope."""
    groups, times = max(rows(rng) // 4, 4), rng.integers(2, 7)
    data = pd.DataFrame(
        {"id": np.repeat(np.arange(groups), times), "t": np.tile(np.arange(times), groups)}
    )
    data = data[(rng.random(len(data)) < 0.7) | (data.id < 3)]
    uneven = times == 2 or rng.random() < 0.5
    data = data.assign(t=rng.choice([0, 2000]) + data.t + uneven * rng.random(len(data)))
    data["y"] = rng.standard_normal(len(data)) + rng.standard_normal(groups)[data.id]
    bt.Linear(f"y ~ t + {rng.choice(['(1 | id)', '(1 + t | id)', '(1 + t || id)'])}", data)


def binary_regressor(rng):
    """Instruments from useless to strong, in Linear, Tobit and Probit."""
    x, z, v, e = rng.standard_normal((4, rows(rng, 30)))
    z, rho = (z > 0) * 1.0 if rng.random() < 0.5 else z, rng.uniform(-0.8, 0.8)
    w = (0.3 * x + rng.uniform(0, 1.2) * (z - z.mean()) + v > rng.uniform(-0.5, 0.5)) * 1
    latent = 0.5 * x + rng.uniform(-1, 1) * w + rho * v + np.sqrt(1 - rho**2) * e
    data = pd.DataFrame({"x": x, "z": z, "w": w, "y": latent, "floor": latent.clip(-0.3)})
    kind, left, *limit = [(bt.Linear, "y"), (bt.Tobit, "floor", -0.3), (bt.Probit, "y > 0")][
        rng.integers(3)
    ]
    kind(f"{left} ~ x + w", data, *limit, endogenous="w ~ z").mle()


def own_errors(rng):
    """With a skewed regressor and a rare dummy, on which sandwiches are noisiest."""
    x, z, e = rng.standard_normal((3, rows(rng, 20)))
    data = pd.DataFrame({"x": x, "skewed": np.exp(z), "rare": np.arange(len(x)) % 10 == 0})
    data["y"] = rng.uniform(-1, 1) + 0.7 * x + 0.2 * data.skewed + e
    data["floor"] = data.y.clip(0)
    kind, left, *limit = [(bt.Linear, "y"), (bt.Tobit, "floor", 0), (bt.Probit, "y > 0")][
        rng.integers(3)
    ]
    raise ValueError(" ".join(kind(f"{left} ~ x + skewed + rare", data, *limit).mle().notes))


# Each check, and the data that meet it, by the words of its message.
CHECKS = {
    flags: ["fill value", "Which side", "dilution series", "not monotone"],
    text: ["dilution series"],
    random_terms: ["not identified"],
    binary_regressor: ["Two-stage least squares"],
    own_errors: ["sandwich's standard errors"],
}


def false_alarms(simulate, count, seed=0):
    messages = []
    with warnings.catch_warnings(action="ignore"):
        for rng in np.random.default_rng(seed).spawn(count):
            try:
                simulate(rng)
            except ValueError as error:
                messages.append(str(error))
    return {words: sum(words in message for message in messages) for words in CHECKS[simulate]}


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 3000
    for simulate in CHECKS:
        if simulate.__name__ in (sys.argv[2:] or [simulate.__name__]):
            print(f"{simulate.__name__}, of {count:,}: {false_alarms(simulate, count)}")
