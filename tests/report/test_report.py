import re
from html.parser import HTMLParser

import markdown
import pytest

import bayestobit as bt
from bayestobit.report import apa
from tests import zoo

QUICK = [name for name in zoo.MODELS if name not in ("panel_everything", "panel_heckman")]
ODD = ["<b>x</b>", "a&amp;b", "_u_v_", "5% | 6%", "*s*", "`t`", r"c:\new\*", "$1$", "[l](m)", "{}"]


def flat(document):
    return " ".join(str(document).split())


def sport(scale=1.0, **keywords):
    data = bt.datasets.sport()
    data = data.assign(free_time=data["free_time"] * scale)
    return bt.Tobit("hours ~ free_time", data, lower=0, **keywords)


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.mark.oldest
def test_the_worked_example_has_the_published_numbers():
    text = str(sport().mle().report())
    for expected in ["181 of 500 (36.2%)", "b = 1.98", "SE = 0.09", "z = 21.45", "p < .001"]:
        assert expected in text
    for expected in ["95% CI [1.80, 2.16]", "χ²(1) = 398.29", "effect was 1.26", "latent hours"]:
        assert expected in flat(text)


def test_numbers_keep_their_meaning_at_any_scale():
    assert "b = 0.000396, SE = 0.000018, z = 21.45" in flat(sport(5000).mle().report())
    assert "b = 1.98e-12" in flat(sport(1e12).mle().report())
    large = sport(1e-3).mle()
    assert f"b = {large.summary().loc['free_time', 'estimate']:,.2f}," in flat(large.report())
    for value in (0.0004, -0.004, 3e-30, 0.0049999, 7e15):
        assert float(apa.number(value, 2)) == pytest.approx(value, rel=0.06)
    assert [apa.p_value(p) for p in (0.0009, 0.05, 0.9999)] == ["< .001", ".050", "> .999"]


@pytest.mark.parametrize("name", QUICK)
def test_every_model_reports_all_its_rows(name):
    result = zoo.mle(name)
    text = flat(result.report())
    assert all(row in text for row in result.summary().index)
    by_ratio = result.trusts_likelihood and name != "linear"
    symbol, degrees, value = (result.lr_test() if by_ratio else result.wald_test()).shown
    assert f"{symbol.replace('chi2', 'χ²')}({degrees}) = {value:.2f}" in text
    assert "average marginal effect" in text and "do not by themselves establish causation" in text
    assert not re.search(r"\bnan\b|\b0\.00\b", text)


@pytest.mark.parametrize("name", ["tobit", "hurdle", "heckman", "logit", "panel_linear"])
def test_a_posterior_reports_priors_draws_convergence_and_sensitivity(name):
    fit = zoo.fit(name)
    text = flat(fit.report(prob=0.9))
    assert all(prior in text for prior in fit.model.prior.table())
    assert f"largest R-hat was {fit.summary()['r_hat'].max():.3f}" in text
    assert "4 chains of 1,000 draws" in text and "Power-scaling" in text
    assert "90% CrI" in text and "95%" not in text and "p <" not in text


def test_trouble_is_not_hidden():
    tight = sport(priors={"free_time": bt.Prior("Normal", mu=0, sigma=0.1)}).fit(seed=1)
    text = flat(tight.report())
    assert "We chose the prior Normal(mu=0, sigma=0.1) for free_time" in text
    assert re.search(r"possibly sensitive: [^.]*free_time", text)
    assert "did not meet" in flat(sport().fit(draws=50, seed=1).report())
    data = zoo.simulate()
    with pytest.warns(bt.SeparationWarning):
        result = bt.Tobit("y ~ kind", data.assign(y=data.y * (data.kind != "c")), lower=0).mle()
    text = flat(result.report())
    assert result.notes[0] in text and "with no standard error" in text


def test_other_estimators_get_the_test_that_suits_them():
    data = zoo.simulate()
    for result, words in [
        (sport().mle(cov="robust"), "robust"),
        (zoo.model("heckman").mle(method="two-step"), "two-step"),
        (bt.CLAD("y ~ x", data, lower=0).mle(replications=50), "median of the latent y"),
    ]:
        text = flat(result.report())
        assert words in text and "Wald test" in text and "likelihood-ratio" not in text


def test_no_coefficient_is_offered_for_a_variable_in_several_terms():
    result = zoo.mle("tobit")
    text = flat(result.report("x"))
    assert "coefficient of x" not in text and "average marginal effect of x was" in text
    assert "(against a)" not in text and "kind = b (against a)" in flat(result.report())
    with pytest.raises(ValueError, match="'xx'"):
        result.report("xx")
    assert "Table 2" not in str(bt.Tobit("y ~ 1", zoo.simulate(), lower=0).mle().report())


@pytest.fixture(scope="module")
def odd_documents():
    data = zoo.simulate()
    data["kind"] = ["!", *ODD] * 27 + ["!"] * 3
    result = bt.Tobit("y ~ kind", data, lower=0).mle()
    report = result.report("kind")
    return [report, result.marginal_effects(), bt.compare(dict.fromkeys(ODD, result))]


@pytest.mark.oldest
def test_names_stay_text_in_html_and_markdown(odd_documents):
    layout = {
        "div",
        "p",
        "br",
        "h4",
        "i",
        "em",
        "strong",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    for document in odd_documents:
        rendered = markdown.markdown(document.to_markdown(), extensions=["tables"])
        for page in (Page(document.to_html()), Page(document._repr_html_()), Page(rendered)):
            assert page.tags <= layout
            assert {f"kind[{name}]" for name in ODD} <= set(page.texts)


def test_a_name_cannot_start_a_markdown_block():
    names = ["# a", "- b", "1. c", "> d", "[e]: f"]
    source = bt.compare(dict.fromkeys(names, zoo.mle("probit"))).to_markdown()
    page = Page(markdown.markdown(source, extensions=["tables"]))
    assert all(any(text.startswith(f"{name}: Probit") for text in page.texts) for name in names)


def test_names_stay_text_in_latex(odd_documents):
    for document in odd_documents:
        source = document.to_latex()
        for expected in (r"a\&amp;b", r"\_u\_v\_", r"5\% \textbar{} 6\%", r"\$1\$", r"\{\}"):
            assert expected in source
        assert r"c:\textbackslash{}new" in source
        assert not re.search(r"(?<!\\)[_%$#]|[|`]|(?<!\\ensuremath\{)[<>]", source)


def test_printed_decimal_points_line_up():
    rows = [line for line in str(zoo.mle("heckman")).splitlines() if re.search(r"\d  +-?\d", line)]
    assert len(rows) == 9
    assert len({re.search(r" -?\d+\.", row).end() for row in rows}) == 1
