"""One line that shows how a call goes on, once it has taken two seconds."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps

from tqdm import tqdm

_PATIENCE = 2.0  # seconds before the line appears
_REFRESH = 0.5  # seconds between its updates


class _ProgressLine(threading.Thread):
    """Draws the line from a thread, since compilers and libraries report nothing as they work."""

    def __init__(self, task: str):
        super().__init__(daemon=True)
        self.task = task
        self.step = ""  # how far the present step is, in words
        self.ended = threading.Event()

    def run(self) -> None:
        start = time.monotonic()
        if self.ended.wait(_PATIENCE):
            return
        with tqdm(bar_format="{desc}", leave=False) as bar:
            while not self.ended.is_set():
                elapsed = tqdm.format_interval(time.monotonic() - start)
                bar.set_description_str(f"{self.task} {elapsed}{self.step}")
                self.ended.wait(_REFRESH)


_current: ContextVar[_ProgressLine | None] = ContextVar("progress_line", default=None)


@contextmanager
def _showing(task: str) -> Iterator[None]:
    line = _ProgressLine(task)
    token = _current.set(line)
    line.start()
    try:
        yield
    finally:
        line.ended.set()
        line.join()
        _current.reset(token)


def shows_progress[**P, R](task: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorate a call that users make, to show the line. Nested calls share the outer one's."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def watched(*args: P.args, **keywords: P.kwargs) -> R:
            if _current.get():
                return function(*args, **keywords)
            with _showing(task):
                return function(*args, **keywords)

        return watched

    return decorate


def tracked[T](items: Iterable[T], count: int) -> Iterator[T]:
    """The `items`. If they take long, the line says what share of them is done."""
    line = _current.get()
    start = time.monotonic()
    is_shown = False
    for done, item in enumerate(items):
        if line and time.monotonic() - start > _REFRESH:
            line.step = f", this step {done / count:.0%} done"
            is_shown = True
        yield item
    if line and is_shown:
        line.step = ""
