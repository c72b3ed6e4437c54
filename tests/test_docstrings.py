"""Public calls have an example, which runs, and a signature that names their keywords."""

import doctest
import importlib
import inspect
import pkgutil
import re
import tomllib
from pathlib import Path

import pytest

import bayestobit as bt
from bayestobit.results.keywords import EffectKeywords
from tests import zoo

ROOT = Path(__file__).parents[1]
MODULES = [
    module.name
    for module in pkgutil.walk_packages(bt.__path__, "bayestobit.")
    if ">>>" in Path(module.module_finder.find_spec(module.name).origin).read_text("utf-8")
]
HIDDEN = re.search(r'"!\^\((.*)\)\$"', (ROOT / "mkdocs.yml").read_text("utf-8"))[1].split("|")


@pytest.fixture(scope="module")
def names():
    """As the top of docs/api.md defines them."""
    page, scope = (ROOT / "docs" / "api.md").read_text("utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], scope)
    return scope


@pytest.mark.parametrize("module", MODULES)
def test_examples_run(module, names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, tried = doctest.testmod(importlib.import_module(module), extraglobs=names)
    assert tried and not failed


def test_public_calls_have_an_example():
    returned = (bt.Posterior, bt.MaximumLikelihood, bt.Estimates, bt.Comparison)
    calls = [
        call
        for call in (getattr(bt, name) for name in bt.__all__)
        if callable(call) and call not in returned and not call.__name__.endswith("Warning")
    ]
    for kind in (bt.Tobit, *returned[:3]):
        methods = inspect.getmembers(kind, inspect.isfunction)
        calls += [f for name, f in methods if not name.startswith("_") and name not in HIDDEN]
    exports = ("to_html", "to_latex", "to_markdown")
    assert [c for c in calls if ">>>" not in (c.__doc__ or "") and c.__name__ not in exports] == []


def test_keywords_that_are_passed_on_are_named():
    asked = list(inspect.signature(zoo.mle("tobit").marginal_effects).parameters)
    pooled = bt.pool([zoo.mle("tobit")] * 2)
    assert list(EffectKeywords.__annotations__) == asked
    assert list(inspect.signature(pooled.marginal_effects).parameters) == asked


def test_one_version_everywhere():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert bt.__version__ == version
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
    assert re.search(r"## (\d.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"))[1] == version
