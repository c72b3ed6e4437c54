"""A long call shows a line, a short one nothing, and either can be interrupted."""

import threading
import time

import pytest

from bayestobit import progress
from bayestobit.numerics.parallel import each


@pytest.fixture
def lines(monkeypatch):
    shown = []
    monkeypatch.setattr(progress.tqdm, "set_description_str", lambda _, text: shown.append(text))
    monkeypatch.setattr(progress, "_REFRESH", 0.001)
    return shown


@pytest.mark.oldest
def test_a_long_call_says_how_far_it_is(lines, monkeypatch):
    monkeypatch.setattr(progress, "_PATIENCE", 0.001)

    @progress.shows_progress("Sampling")
    def slow():
        for _ in progress.tracked(range(10_000), 10_000):
            time.sleep(0.001)
            if any("% done" in line for line in lines):
                break

    slow()
    assert lines[-1].startswith("Sampling 00:0") and any("% done" in line for line in lines)


def test_a_short_call_is_silent(lines, monkeypatch):
    monkeypatch.setattr(progress, "_PATIENCE", 1000)
    assert progress.shows_progress("Sampling")(sum)([1, 2]) == 3 and not lines


def test_an_interrupt_leaves_no_thread_and_no_queued_work():
    before, done = set(threading.enumerate()), []

    @progress.shows_progress("Sampling")
    def interrupted():
        for _ in each(lambda i: done.append(time.sleep(0.005)), range(2000), 1e12):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert set(threading.enumerate()) <= before and len(done) < 2000
