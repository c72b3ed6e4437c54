"""Work on large arrays in cache-sized blocks, on as many threads as BLAS may use."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps

import numpy as np
from scipy.linalg import lapack
from threadpoolctl import ThreadpoolController

from bayestobit.numerics.autodiff import Array
from bayestobit.progress import tracked

CELLS = 2**16  # values in one block
_THREADS_PAY_FROM = 4_000_000  # values in the whole job


@cache
def _keep_freed_memory() -> None:
    """Freeing one large array makes glibc keep freed blocks for reuse.

    Otherwise it returns each temporary, and faulting it in again takes longer than the arithmetic.
    """
    np.empty(4_000_000)


def spans(count: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover `count` items."""
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


@cache
def _blas() -> ThreadpoolController:
    """The loaded BLAS libraries, which are slow to look up."""
    return ThreadpoolController().select(user_api="blas")


_threads: ContextVar[int | None] = ContextVar("threads", default=None)


@contextmanager
def _threads_from_blas() -> Iterator[int]:
    """Take over the threads that BLAS may use. Its own would spin between our small products."""
    threads = _threads.get()
    if threads is not None:  # an outer call has taken them
        yield threads
        return
    threads = min((pool.num_threads for pool in _blas().lib_controllers), default=1)
    token = _threads.set(threads)
    try:
        with _blas().limit(limits=1):
            yield threads
    finally:
        _threads.reset(token)


def one_blas_thread[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` give the same bits whatever the number of cores."""

    @wraps(function)
    def limited(*args: P.args, **keywords: P.kwargs) -> R:
        with _threads_from_blas():
            return function(*args, **keywords)

    return limited


def each[T, R](work: Callable[[T], R], items: Sequence[T], cells: float) -> Iterator[R]:
    """`map(work, items)`, in order, for a job of about `cells` elementary values."""
    _keep_freed_memory()
    errors = np.geterr()

    def run(item: T) -> R:
        with np.errstate(**errors):  # NumPy's error state does not follow into threads
            return work(item)

    if cells < _THREADS_PAY_FROM or len(items) == 1:
        yield from tracked(map(work, items), len(items))
        return
    with _threads_from_blas() as threads, ThreadPoolExecutor(threads) as pool:
        results = pool.map(run, items) if threads > 1 else map(work, items)
        try:
            yield from tracked(results, len(items))
        finally:  # so that an interrupt does not wait for the rest
            pool.shutdown(cancel_futures=True)


def stacked(rows: Callable[[slice], Array], count: int, width: int) -> Array:
    """A tall matrix, which `rows` gives block by block."""
    out = np.empty((count, width))

    def fill(span: slice) -> None:
        out[span] = rows(span)

    blocks = spans(count, max(2 * CELLS // width, 1024))
    list(each(fill, blocks, cells=6 * out.size))
    return out


def triangle(rows: Callable[[slice], Array], count: int, width: int) -> Array:
    """The R of a QR decomposition of a tall matrix, which `rows` gives block by block."""
    blocks = spans(count, max(CELLS // width, 16 * width))
    cells = count * width * 4

    def cross_products(span: slice) -> Array:
        block = rows(span)
        return block.T @ block

    # Cholesky is several times faster, and as good unless columns are nearly collinear.
    gram = np.sum(list(each(cross_products, blocks, cells)), axis=0)
    r, failed = lapack.dpotrf(gram, clean=True)
    if not failed and (np.diag(r) ** 2 > 1e-3 * np.diag(gram)).all():
        return r
    # The blocks' triangles, stacked, have the same R as the whole.
    triangles = list(each(lambda span: np.linalg.qr(rows(span), "r"), blocks, cells))
    if len(triangles) == 1:
        return triangles[0]
    return np.linalg.qr(np.vstack(triangles), "r")
