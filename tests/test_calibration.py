import pytest

from tests import calibration, zoo

SLOW = {"panel_everything", "panel_heckman"}  # benchmarks/calibration.py has these too


@pytest.mark.parametrize("name", [name for name in zoo.MODELS if name not in SLOW])
def test_ranks_are_uniform(name):
    ranks, engines = calibration.zoo_ranks(name, 25, rows=90)
    assert set(engines) == {"fast"}
    assert calibration.uniformity(ranks) > 0.001


@pytest.mark.parametrize(("rows", "censored"), [(30, 0.6), (100, 0.9)])
def test_small_tobit_ranks_are_uniform(rows, censored):
    assert calibration.uniformity(calibration.tobit_ranks(rows, censored, 150)[0]) > 0.001


def test_effect_intervals_cover():
    for share in calibration.coverage(100, 0.6, 150)["posterior"]:
        assert 0.9 <= share < 1
