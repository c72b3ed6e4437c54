"""Warnings that point at the user's line and are repeated in printed results."""

import functools
import os
import warnings
from pathlib import Path

# A warning skips frames in these files. Cached properties put one of functools among ours.
_LIBRARY_PATHS = (str(Path(__file__).parent) + os.sep, functools.__file__.removesuffix(".py"))


class BayesTobitWarning(UserWarning):
    """The base of all warnings of this package."""


class DataWarning(BayesTobitWarning):
    """Rows were dropped, or values were not what the model expects."""


class SeparationWarning(BayesTobitWarning):
    """The data bound some coefficients on one side only."""


class IdentificationWarning(BayesTobitWarning):
    """A parameter is at its boundary, or rests on the error distribution alone."""


class ConvergenceWarning(BayesTobitWarning):
    """A sampler or an approximation did not reach the accuracy that it should."""


class PriorWarning(BayesTobitWarning):
    """A default prior shapes a parameter, since the data say too little."""


def notify(notes: list[str], category: type[BayesTobitWarning], message: str) -> None:
    """Warn once, and keep the message in `notes` for printing."""
    if message not in notes:
        notes.append(message)
        warnings.warn(message, category, skip_file_prefixes=_LIBRARY_PATHS)
