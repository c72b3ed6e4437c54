"""Simulated data in which a cell's two features are entangled, and the truth behind them.

It uses none of the package's maths.
"""

import numpy as np
import pandas as pd
from scipy import special, stats

import bayestobit as bt
from benchmarks.combinations.table import FEATURES, MODELS, REPLICATES, SHAPE

ROWS_OF = {"room": 3, "id": 6, "site": 12, "school": 24}  # each lies within the next
INTERCEPT, SLOPE, RHO = 0.4, 0.5, 0.5
GRID = 0.25  # to which counted values are rounded
IN_CLUSTER = 0.2  # the share of a variance that a cluster's rows have in common


class World:
    """`clusters` of `schools` schools each. Under the null, no term has an effect.

    `idle` further regressors have no effect in any case.
    """

    def __init__(self, cell, seed, clusters, schools=1, is_null=False, idle=0):
        self.cell, self.kind = cell, MODELS[cell.model]
        self.features = [FEATURES[cell.first], FEATURES[cell.second]]
        self.rng = np.random.default_rng(seed)
        self.strength = 0.0 if is_null else 1.0
        self.idle = [f"k{i}" for i in range(idle)]
        self.options = dict(self.kind.options)
        for feature in self.features:
            self.options |= feature.options
        if "label" in cell:
            (key,) = set(self.options) & {"participation", "selection"}
            self.options[key] += f" + {FEATURES['label'].term}"
        self.steps = {feature.recorded for feature in self.features}
        self.effects = [effect for feature in self.features for effect in feature.effects]
        self.law = next((f.law for f in self.features if f.law), self.kind.law)
        self.rho = self.total("rho")
        self.carried = max(feature.carried for feature in self.features)
        self.data = self._regressors(clusters, schools * (2 if "sampled" in self.steps else 1))
        noise = self._noise(self.data, 1, is_clustered=cell.has_design)
        self.data["y"] = self._outcome(self.data, self.data.x, noise)[0]
        self.data["s"] = self._is_selected(self.data, self.data.x, noise)[0]
        if "sampled" in self.steps:
            self.data = self._sampled(self.data, noise)

    def total(self, part, data=None):
        values = (getattr(feature, part) for feature in self.features)
        return sum(values) if data is None else np.asarray(sum(value(data) for value in values))

    def _regressors(self, clusters, schools):
        rng, row = self.rng, np.arange(clusters * schools * ROWS_OF["school"])
        data = pd.DataFrame({name: row // size for name, size in ROWS_OF.items()})
        data = data.assign(psu=data.school // schools, one=1.0, visit=row % ROWS_OF["room"])
        data["stratum"] = data.psu % 3
        if "subpopulation" in self.cell:
            data["uneven"] = data.stratum.mask(data.psu == 0, 3)
            data["is_wanted"] = data.room % 7 > 0
        if "two-way" in self.cell:
            data["wave"] = data.room % 25
        # Counted rows come in threes that share their regressors, and so can coincide.
        source = row - row % 3 if "counted" in self.steps else row

        def column(between=0.0):
            shared = rng.standard_normal(clusters)[data.psu]
            return (
                np.sqrt(between) * shared
                + np.sqrt(1 - between) * rng.standard_normal(len(row))[source]
            )

        for name in ("z", "c", "t", "q", "n1", "n2", "n3"):
            data[name] = column()
        for name in self.idle:
            data[name] = column(IN_CLUSTER)
        data["o"], data["u"] = 0.5 * column(), 4 * special.ndtr(column()) - 2
        data["f"] = np.where(column() > 0, "b", "a")
        data["rater"] = (40 * special.ndtr(column())).astype(int)
        data["item"] = (24 * special.ndtr(column())).astype(int)
        data["v"] = rng.standard_normal(len(row)) if self.rho else column()
        data["v"] = rounded(data.v) if "counted" in self.steps else data.v
        spread = np.ones(len(row))
        for factor in dict.fromkeys(factor for factor, _, _ in self.effects):
            spread *= rng.uniform(0.6, 1.4, data[factor].max() + 1)[data[factor]]
        spread = 1.0 if self.rho else spread  # a first stage has one variance
        data["x"] = spread * (0.7 * data.z + 0.6 * data.v) + self.total("moves_x", data)
        if self.rho:  # and groups that confound it
            for factor, varying, _ in self.effects:
                confounder = rng.standard_normal(data[factor].max() + 1)[data[factor]]
                data[f"{factor} {varying}"] = confounder
                data["x"] += 0.5 * confounder * data[varying]
        data["m"] = self._mean_of_m(data) + column()
        if "censored_predictor" in self.steps:
            data["lead"] = 0.5 * data.x + data.o * ("offset" in self.cell) + column()
        return data

    def _mean_of_m(self, data):
        """A control must not follow an endogenous x, so it then follows the instrument."""
        return 0.6 * (data.z if self.rho else data.x)

    def _noise(self, data, draws, is_clustered=False):
        """Draws x rows. A cluster's shock lies in its groups' effects if there are any."""
        shape = (draws, len(data))

        def normal(codes, share):
            codes = np.asarray(codes)
            own = self.rng.standard_normal((draws, codes.max() + 1))[:, codes]
            shared = self.rng.standard_normal((draws, data.psu.max() + 1))[:, data.psu]
            return np.sqrt(share) * shared + np.sqrt(1 - share) * own

        share = IN_CLUSTER * (is_clustered and "dummies" not in self.cell)  # which would absorb it
        groups, tied = np.zeros((2, *shape))
        for factor, column, sd in self.effects:
            effect = normal(data[factor], share)
            if self.rho:
                confounder = data[f"{factor} {column}"].to_numpy()
                effect = self.rho * confounder + np.sqrt(1 - self.rho**2) * effect
            groups += sd * data[column].to_numpy() * effect
            if factor == "id" and "label" in self.cell:
                tied = 0.4 * effect + 0.5 * normal(data[factor], share)
        fresh = normal(np.arange(len(data)), 0.0 if self.effects else share)
        if self.carried:
            visits = np.arange(ROWS_OF["room"])
            root = np.linalg.cholesky(self.carried ** abs(np.subtract.outer(visits, visits)))
            fresh = sum(root[data.visit, m] * normal(data.room, share) for m in visits)
        error = self.rho * data.v.to_numpy() + np.sqrt(1 - self.rho**2) * fresh
        passing, other = self.rng.standard_normal((2, *shape))
        return {"groups": groups, "tied": tied, "error": error, "passing": passing, "other": other}

    def _location(self, data, x, noise):
        slopes = SLOPE * x + 0.4 * (data.f == "b") + self.total("curve", data)
        fixed = INTERCEPT + self.strength * slopes + self.total("control", data)
        return fixed.to_numpy() + noise["groups"]

    def _is_selected(self, data, x, noise):
        index = (0.4 + 0.3 * x + data.q).to_numpy() + noise["tied"]
        return index + RHO * noise["error"] + np.sqrt(1 - RHO**2) * noise["passing"] > 0

    def _law_and_sigma(self, data):
        """A gamma's sigma is its coefficient of variation, which moves its shape."""
        sigma = np.exp(self.strength * self.total("log_sigma", data))
        if "gamma errors" not in self.cell:
            return self.law, sigma
        shape = SHAPE / sigma**2
        return stats.loggamma(shape, -np.log(shape)), 1.0

    def _outcome(self, data, x, noise):
        location = self._location(data, x, noise)
        law, sigma = self._law_and_sigma(data)
        uniform = special.ndtr(noise["error"])
        lower, upper = self.options.get("lower", -np.inf), self.options.get("upper", np.inf)
        if self.kind.outcome in ("truncated", "two_part"):
            top, bottom = (law.sf((end - location) / sigma) for end in (lower, upper))
            latent = location + sigma * law.isf(top + uniform * (bottom - top))
            latent = np.where(top > 0, latent, lower + 1e-3)  # a Weibull's tail can underflow
        else:
            latent = location + sigma * law.ppf(uniform)
        passes = (0.6 + 0.4 * self.strength * x).to_numpy() + noise["tied"] + noise["passing"] > 0
        match self.kind.outcome:
            case "censored" if "non_detects" not in self.steps:
                return latent.clip(lower, upper)
            case "two_part":
                return np.where(passes, latent, lower)
            case "gamma":
                return passes * np.exp(location) * stats.gamma(SHAPE).ppf(uniform) / SHAPE
            case "binary":
                return (latent > 0) * 1.0
            case "switched":
                untreated = 0.2 * self.strength * x.to_numpy() + noise["other"]
                return np.where(self._is_selected(data, x, noise), latent, untreated)
        return latent

    def _sampled(self, data, noise):
        """High errors, or schools with high effects, are twice as likely to be in the sample."""
        if self.effects or self.carried:
            shocks = noise["groups" if self.effects else "error"][0]
            is_high = pd.Series(shocks).groupby(data.school).transform("mean") > 0
            luck = self.rng.random(data.school.max() + 1)[data.school]
        else:
            is_high, luck = noise["error"][0] > 0, self.rng.random(len(data))
        chance = np.where(is_high, 0.9, 0.45)
        data = data.assign(w=1 / chance)[luck < chance].reset_index(drop=True)
        if "replicates" not in self.cell:
            return data
        factors = self.rng.choice([0.5, 1.5], (data.psu.max() + 1, len(REPLICATES)))
        return data.join(pd.DataFrame(factors[data.psu] * data[["w"]].values, columns=REPLICATES))

    @property
    def which(self):
        return "latent" if "non_detects" in self.steps else self.kind.which

    def true_effect(self, draws):
        """Of x, in the sampled rows, by a central difference on common random numbers."""
        data, step = self.data, 0.1
        noise = self._noise(data, draws)
        if self.which == "quantile":
            noise, step = {key: 0 * values[:1] for key, values in noise.items()}, 1e-6
        up, down = (self._outcome(data, data.x + h, noise) for h in (step, -step))
        return np.average((up - down).mean(axis=0), weights=data.get("w")) / (2 * step)

    def truth(self):
        """By the summary's rows, of which a model may lack some."""
        own = {"Intercept": INTERCEPT, "x": SLOPE * self.strength, "f[T.b]": 0.4 * self.strength}
        own |= dict.fromkeys(self.idle, 0.0)
        for feature in self.features:
            own |= feature.truth
        own |= {"scale:c": own["scale:c"] * self.strength} if "scale:c" in own else {}
        known = {self.kind.prefix + name: value for name, value in own.items() if value is not None}
        return known | {"sigma": 1, "sigma1": 1, "shape": SHAPE, "rho": RHO, "rho1": RHO, "rho0": 0}

    def written(self, unit=1.0):
        """The data as a user has them, the left side, and the model's options.

        A `unit` multiplies the column that holds the outcome.
        """
        unwritten = ["v", "one"] if self.carried else ["v", "one", "visit"]
        data, options = self.data.drop(columns=unwritten), dict(self.options)
        y, is_logged = data.y, "logged" in self.steps
        if "censored_predictor" in self.steps:
            data = data.assign(lead=data.lead.clip(-0.4), hidden=data.lead < -0.4)
        if self.kind.outcome == "binary":
            return data, "y", options
        if "counted" in self.steps and self.kind.outcome != "gamma":
            y = y.where(y.isin([options.get("lower"), options.get("upper")]), rounded(y))
        if "non_detects" in self.steps:
            limit = np.where(data.q > 0, 0.0, 0.25)
            data, y = data.assign(side=y < limit), np.maximum(y, limit)
            options.pop("lower")
        if self.kind.build is bt.Heckman:
            y = y.where(data.s)

        def on_left(values):
            return values + np.log(unit) if is_logged else values * unit

        def in_column(values):
            return np.exp(on_left(values)) if is_logged else on_left(values)

        options |= {
            key: float(on_left(options[key])) for key in ("lower", "upper") if key in options
        }
        if not is_logged and self.kind.outcome != "gamma":
            data["o"] *= unit
        spelt = "log({})".format if is_logged else str
        if self.kind.build is not bt.Interval:
            return data.assign(y=in_column(y)), spelt("y"), options
        low = np.floor(2 * y) / 2
        ends = {
            "low": low.clip(None, 2).mask(low < -1),
            "high": (low + 0.5).clip(-1).mask(low >= 2),
        }
        data = data.drop(columns="y").assign(**{k: in_column(end) for k, end in ends.items()})
        return data, "", options | {"low": spelt("low"), "high": spelt("high")}

    @property
    def terms(self):
        return ["x", "f", *self.idle, *filter(None, (feature.term for feature in self.features))]

    def models(self, terms=None, unit=1.0, changed=lambda data: data, is_counted=True, **others):
        """One for each imputation. `changed` may rewrite the data, and `others` the options."""
        data, left, options = self.written(unit)
        options |= others
        right = " + ".join(self.terms if terms is None else terms) or "1"
        formulas = [f"{left} ~ {right}"]
        if self.kind.build is bt.Switching:
            formulas.insert(0, f"{left} ~ {'x' if 'x' in right.split(' + ') else 1}")
        copies = self._imputations(data) if "imputed" in self.steps else [data]
        if "counted" in self.steps and is_counted:
            copies = [d.groupby(list(d), dropna=False).size().reset_index(name="n") for d in copies]
        elif "counted" in self.steps:
            del options["weights"]
        return [self.kind.build(*formulas, changed(copy), **options) for copy in copies]

    def _imputations(self, data):
        """A third of m is drawn again, from its law given all else."""
        rng, rooms = np.random.default_rng(0), data.room.to_numpy()
        source = rooms if "counted" in self.steps else np.arange(len(data))
        draws = rng.standard_normal((2, source.max() + 1))[:, source]
        return [
            data.assign(m=data.m.where(rooms % 3 > 0, self._mean_of_m(data) + own)) for own in draws
        ]

    @property
    def call(self):
        return dict(self.features[0].call) | dict(self.features[1].call)


def rounded(values):
    """To the middle of a step, which leaves each value on its side of every limit."""
    return (np.floor(values / GRID) + 0.5) * GRID
