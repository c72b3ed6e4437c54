"""LaTeX compiles with booktabs alone, and stays on the page. That needs pdflatex to tell."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import bayestobit as bt
from tests import zoo

LEVELS = ["age ≥65", "≤ 18 µg/m³", "β₂ ± Δ", "Zürich – Łódź", "東京", "Þór ą", "a_b & 5% 😀"]


def documents():
    data = zoo.simulate().assign(group=lambda d: np.array(LEVELS)[d.id % len(LEVELS)])
    model = bt.Tobit("y ~ x + group", data.assign(y=1000 * data.y), lower=0)
    fit = model.fit(200, seed=1)
    posteriors = bt.compare({f"Model {i}": fit for i in range(5)})
    many = bt.compare({f"Model {i}": model.mle(cluster="id") for i in range(9)})
    wide = pd.DataFrame(np.random.default_rng(0).standard_normal((300, 59))).add_prefix("x")
    long = bt.Linear("x0 ~ .", wide).mle()
    yield from (fit, fit.report(), fit.check(), fit.marginal_effects())
    yield from (posteriors, posteriors.table(), posteriors.table("effects"), many.table())
    yield from (long, long.table(), long.report())


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_it_compiles_and_fits(tmp_path):
    body = "\n\n\\clearpage\n".join(document.to_latex() for document in documents())
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{preamble}\n{body}\n\\end{{document}}\n", encoding="utf-8")
    run = subprocess.run(
        ["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, capture_output=True
    )
    log = (tmp_path / "all.log").read_text(encoding="latin-1")
    assert not run.returncode, log[-1500:]
    assert not re.findall(r"Overfull \\[hv]box.*", log)


def test_no_row_or_column_is_lost_where_a_table_is_split():
    *_, many, long, _, _ = documents()
    assert long.to_latex().count(r"\begin{tabular}") == 2
    assert all(re.search(rf"^ *x{i} ", long.to_latex(), re.M) for i in range(1, 59))
    assert many.to_latex().count(r"\begin{tabular}") > 1
    assert all(f"Model {i}" in many.to_latex() for i in range(9))
    assert r"age \ensuremath{\geq}65" in many.to_latex()
