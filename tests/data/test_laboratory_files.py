"""Non-detects, dilutions, IDs and zeros as laboratories and agencies ship them."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayestobit as bt
from tests import zoo
from tests.inputs import assert_same_fit, assert_same_table, one_warning

RNG = np.random.default_rng(0)
X = RNG.standard_normal(800)
REAL = np.exp(-0.5 + 0.5 * X + RNG.standard_normal(800))
LIMIT = RNG.choice([0.4, 0.8], 800)
LOW = REAL < LIMIT
DATA = pd.DataFrame({"x": X, "dl": LIMIT, "low": LOW, "conc": np.where(LOW, LIMIT, REAL)})


def fit(conc=DATA.conc, flag=DATA.low, **options):
    return bt.Tobit("log(conc) ~ x", DATA.assign(conc=conc, flag=flag), **options).mle()


RIGHT = fit(censored="flag")


def with_word(word):
    return np.where(LOW, word, REAL.astype(str))


@pytest.mark.parametrize("divisor", [2, np.sqrt(2)])
@pytest.mark.parametrize("digits", [2, 12])
def test_fill_values_are_refused_and_limit_gives_the_right_fit(divisor, digits):
    filled = np.where(LOW, LIMIT / divisor, REAL)
    with pytest.raises(ValueError, match=r"fill value, the limit over .*2.*limit="):
        fit(filled.round(digits), censored="flag")
    assert_same_fit(fit(filled, censored="flag", limit="dl"), RIGHT)


def test_rounded_values_leave_no_suspicious_gap():
    whole = np.ceil(3 * REAL)
    assert fit(whole, whole == 1, censored="flag").n_lower == (whole == 1).sum()


@pytest.mark.parametrize("word", ["ND", "BLQ", "<BLQ", "< LOD", "Not Detected", "n.d.", ""])
def test_words_and_blanks_take_their_limit_from_another_column(word, tmp_path):
    assert_same_fit(fit(with_word(word), censored="flag", limit="dl"), RIGHT)
    result = fit(with_word(word), limit="dl")
    assert_same_fit(result, RIGHT)
    result.save(tmp_path / "fit.nc")
    assert repr(bt.load(tmp_path / "fit.nc")) == repr(result)
    with pytest.raises(ValueError, match="limit="):
        fit(with_word(word), censored="flag")


def test_a_blank_beside_words_is_missing_and_a_flagged_one_is_not():
    conc = with_word("ND")
    conc[np.flatnonzero(~LOW)[:3]] = ""
    with one_warning(bt.DataWarning, "Dropped 3 of"):
        fit(conc, limit="dl")
    assert_same_fit(fit(np.where(LOW, np.nan, REAL), censored="flag", limit="dl"), RIGHT)
    assert_same_fit(fit(with_word("--"), censored="flag", limit="dl"), RIGHT)
    with pytest.raises(ValueError, match="have no limit"):
        bt.Tobit("conc ~ x", DATA.assign(dl=DATA.dl.mask(X > 1)), censored="low", limit="dl")


def test_blanks_beside_a_column_of_limits_are_not_dropped():
    data = DATA.assign(conc=DATA.conc.mask(LOW), dl=DATA.dl.where(LOW))
    with one_warning(bt.DataWarning, "Dropped"), pytest.raises(ValueError, match="limit='dl'"):
        bt.Tobit("conc ~ x", data, lower="dl")


def test_one_number_as_the_limit_leaves_upper_limits_alone():
    sides = np.select([REAL < 0.4, REAL > 3], ["<", ">"], "")
    expected = fit(REAL.clip(0.4, 3), sides, censored="flag")
    assert_same_fit(
        fit(np.where(REAL < 0.4, 0, REAL.clip(0, 3)), sides, censored="flag", limit=0.4), expected
    )


def test_qualifiers():
    below = RNG.choice(["U", "UJ", "ND", "Not Detected", "u"], 800)
    measured = RNG.choice(["J", "D", "Detected", "=", ""], 800)
    assert_same_fit(fit(flag=np.where(LOW, below, measured), censored="flag"), RIGHT)


@pytest.mark.parametrize("kind", [int, bool])
def test_a_flag_on_the_largest_values_asks_for_its_side(kind):
    with pytest.raises(ValueError, match="Which side"):
        fit(REAL.clip(None, 1), (REAL > 1).astype(kind), censored="flag")
    with pytest.raises(ValueError, match="Which side"):  # it flags the detected values
        fit(REAL.clip(0.4), (REAL > 0.4).astype(kind), censored="flag")
    assert fit(REAL.clip(None, 1), np.where(REAL > 1, "right", "none"), censored="flag").n_upper


def bracketed(low, high):
    return bt.Interval("~ x", DATA.assign(low=low, high=high), "log(low)", "log(high)").mle()


UP, DOWN = 2 ** np.ceil(np.log2(REAL)), 2 ** np.floor(np.log2(REAL))


@pytest.mark.parametrize("marks", [("<=0.25", ">2"), ("<0.25", ">=4"), ("≤0.25", "≥4")])
def test_inhibitory_concentrations_are_brackets(marks, tmp_path):
    text = np.select([UP <= 0.25, UP > 2], marks, UP.astype(str))
    with pytest.raises(ValueError, match='dilution="mic"'):
        fit(text)
    result = fit(text, dilution="mic")
    low, high = (
        np.where(UP <= 0.25, 0, (UP / 2).clip(0, 2)),
        np.where(UP > 2, np.inf, UP.clip(0.25)),
    )
    assert_same_fit(result, bracketed(low, high))
    above = result.average_predictions(bt.Above(1), units="original").summary().iloc[0]
    assert abs(above.estimate - (REAL > 1).mean()) < 3 * np.sqrt(0.3 * 0.7 / len(REAL))
    assert fit(text, dilution=False).loglik != pytest.approx(result.loglik)
    result.save(tmp_path / "fit.nc")
    assert repr(bt.load(tmp_path / "fit.nc")) == repr(result)
    assert result.plot("qq").lines
    imputed = result.impute(draws=1, seed=1)[0].conc
    assert ((imputed >= low) & (imputed <= high)).all()


@pytest.mark.parametrize("marks", [("<1:10", ">=1:160"), ("<=1:5", ">1:80")])
def test_titres_are_brackets(marks):
    titre = 40 * DOWN
    text = np.select([titre < 10, titre >= 160], marks, [f"1:{value:g}" for value in titre])
    with pytest.raises(ValueError, match='dilution="titre"'):
        fit(text)
    low = np.where(titre < 10, 0, titre.clip(0, 160))
    high = np.where(titre >= 160, np.inf, (2 * titre).clip(10))
    assert_same_fit(fit(text, dilution="titre"), bracketed(low, high))


def test_rounded_steps_are_the_series_and_other_values_are_none():
    steps = UP / 4
    exact = np.where(steps <= 1 / 32, "<=0.03125", steps.astype(str))
    rounded = pd.Series(exact).replace({"<=0.03125": "<=0.03", "0.0625": "0.06", "0.125": "0.12"})
    assert_same_fit(fit(rounded, dilution="mic"), fit(exact, dilution="mic"))
    with pytest.raises(ValueError, match="one geometric series"):
        fit(censored="flag", dilution="mic")


@pytest.mark.parametrize("value", ["(3.1)", "(<3.1", "3.1)"])
def test_parentheses_hold_a_limit_only(value):
    text = np.where(LOW, [f"<{limit}" for limit in LIMIT], REAL.astype(str))
    text[0] = value
    with pytest.raises(ValueError, match="no unit or parentheses"):
        fit(text)


@pytest.mark.parametrize("left", ["I((conc - 1)**2)", "I((conc - 0.1)**2)", "abs(log(conc))"])
def test_a_transform_of_non_detects_must_be_monotone(left):
    with pytest.raises(ValueError, match="not monotone"):
        bt.Tobit(f"{left} ~ x", DATA, censored="low")


@pytest.mark.parametrize("left", ["I(conc**2)", "I(1 / conc)", "log(conc - 0.1)", "I(-sqrt(conc))"])
def test_monotone_transforms_pass(left):
    assert sum(bt.Tobit(f"{left} ~ x", DATA, censored="low").family.observed.counts) == LOW.sum()


def test_zeros_from_sas_are_zeros():
    data = zoo.simulate().assign(dummy=lambda d: (d.z > 0) * 1.0)
    sas = data.assign(
        **{c: data[c].astype(float).replace(0, 2.0**-260) for c in ("yes", "dummy", "y")}
    )
    ours, theirs = (bt.Probit("yes ~ x + dummy", d).mle().marginal_effects() for d in (sas, data))
    assert repr(ours) == repr(theirs)
    with pytest.raises(ValueError, match="-inf"):
        bt.Linear("log(y) ~ x", sas)
    assert_same_fit(fit(flag=np.where(LOW, 1, 2.0**-260), censored="flag"), RIGHT)


def day(number):
    return datetime.date(2020, 1, 1) + datetime.timedelta(int(number))


SPELLINGS = {
    "numbers": [int, str, float, lambda i: f"{i}.0"],
    "dates": [day, lambda i: pd.Timestamp(day(i)), lambda i: str(day(i))],
}


@pytest.mark.parametrize("kind", SPELLINGS)
@given(seed=st.integers(0, 1000))
@settings(max_examples=3, deadline=None, derandomize=True, database=None)
def test_an_id_is_the_same_in_any_type(kind, seed):
    data, ways, rng = zoo.simulate(), SPELLINGS[kind], np.random.default_rng(seed)

    def mixed(values):
        return pd.Series([ways[rng.integers(len(ways))](v) for v in values], dtype=object)

    tidy = data.assign(
        id=data.id.map(ways[0]), stratum=(data.id // 10).map(ways[0]), w=data.w + 0.5
    )
    messy = tidy.assign(id=mixed(data.id), stratum=mixed(data.id // 10))

    def answers(frame):
        model, design = bt.Tobit("grouped_y ~ x", frame, lower=0), bt.Survey("w", "id", "stratum")
        yield model.mle(cluster="id").summary()
        yield model.mle().average_predictions(by="stratum").summary().sort_values("estimate")
        yield bt.Tobit("grouped_y ~ x", frame, lower=0, weights=design).mle().summary()

    for ours, theirs in zip(answers(messy), answers(tidy), strict=True):
        assert_same_table(ours, theirs)


@pytest.mark.parametrize("kind", SPELLINGS)
def test_new_rows_find_their_levels_in_any_type(kind):
    data, ways = zoo.simulate(), SPELLINGS[kind]

    def spelt(way):
        return data.assign(id=data.id.map(way), item=(data.item % 3).map(way))

    for way in ways[:2]:
        result = bt.Linear("grouped ~ x + C(item) + (1 | id)", spelt(way)).mle()
        expected = result.predict(groups="known").summary()
        for other in ways:
            assert_same_table(result.predict(spelt(other), groups="known").summary(), expected)


def test_padded_ids_stay_apart_but_are_found_from_numbers():
    data = zoo.simulate()
    result = bt.Linear("grouped ~ x + (1 | id)", data.assign(id=data.id.map("{:03}".format))).mle()
    known = result.predict(groups="known").summary()
    assert_same_table(result.predict(data, groups="known").summary(), known)
    apart = data.assign(id=np.where(data.id == 0, "01", data.id.astype(str)))
    assert bt.Linear("grouped ~ x + (1 | id)", apart).mle().n_groups == 50


def test_a_pile_short_of_one_limit_of_two():
    data = DATA.assign(score=np.clip(np.round(3.5 + X + np.log(REAL)), 1, 5))
    with one_warning(bt.DataWarning, r"No row of 'score' is at a limit \(above at 6\)"):
        bt.Tobit("score ~ x", data, lower=1, upper=6)
    bt.Tobit("conc ~ x", DATA.assign(conc=REAL.clip(0.4)), lower=0.4, upper=100)
