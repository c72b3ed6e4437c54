"""Files of format 2 whose inputs are now refused, or read otherwise."""

import json
from pathlib import Path

import numpy as np
import pytest

import bayestobit as bt

FOLDER = Path(__file__).parents[1] / "saved" / "format2"
EXPECTED = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))


def assert_same_table(table, expected):
    np.testing.assert_allclose(table, np.array(expected, float), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.slow
def test_they_keep_their_numbers_and_intervals(name, tmp_path):
    expected, first = EXPECTED[name], bt.load(FOLDER / f"{name}.nc")
    first.save(tmp_path / "again.nc")
    for result in (first, bt.load(tmp_path / "again.nc")):
        assert list(result.summary().index) == expected["names"]
        assert_same_table(result.summary().iloc[:, :4], expected["summary"])
        assert_same_table(result.predict(which="latent").summary()[:3], expected["latent"])
        priors = result.model.prior.table().replace("LKJ(1)", "Uniform(lower=-1, upper=1)")
        assert dict(priors) == expected["priors"]  # as those releases spelt it
        assert result.nobs == expected["rows"]
    assert_same_table(first.marginal_effects().summary(), expected["effects"])
    assert expected["names"][0] in repr(first)


@pytest.mark.parametrize("name", ["clustered_fit", "clustered_mle", "clustered_clad_mle"])
def test_they_say_that_they_lack_their_clusters(name):
    result = bt.load(FOLDER / f"{name}.nc")
    with pytest.raises(ValueError, match="saved file lacks the column 'psu'"):
        result.marginal_effects(population=True)
    assert "Unknown column" not in repr(result.report())


def test_an_old_horseshoe_keeps_its_scale():
    assert not bt.load(FOLDER / "horseshoe_fit.nc").model.prior.blocks[0].reads
