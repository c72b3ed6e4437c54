"""The means and covariances of entries, with the effects of some blocks integrated out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayestobit.blocks.block import Block
from bayestobit.blocks.errors.covariance import Entries, ErrorCovariance
from bayestobit.blocks.predictors import Predictors
from bayestobit.likelihood.correlated.vectors import Batch
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.distributions import LOG_SQRT_2PI
from bayestobit.numerics.normal_box import Box, cholesky, standardised, times


class Columns(NamedTuple):
    """A block's level and centred columns for each entry."""

    codes: Array
    values: Array

    @staticmethod
    def of(block: Block, entries: Entries) -> "Columns":
        is_its_equation = np.equal.outer(np.array(entries.keys)[entries.equations], block.keys)
        values = block.centred_columns()[entries.rows] * is_its_equation
        return Columns(block.codes[entries.rows], values)

    def share_a_level(self, members: Array) -> Array:
        codes = self.codes[members]
        return codes[:, None] == codes


class Conditioned(NamedTuple):
    """A batch's vectors given their exact entries. Arrays end in vectors x draws."""

    root: Array  # the Cholesky factor of the whole covariance
    standard: Array  # the exact entries, each standardised given those before it
    box: Box  # of the hidden ones

    @property
    def log_density(self) -> Array:
        """Of the exact entries."""
        exact = np.arange(len(self.standard))
        log_sds = np.log(self.root[exact, exact])
        return -(self.standard**2 / 2 + log_sds + LOG_SQRT_2PI).sum(axis=0)


class JointLaw:
    """Every covariance is linear in a *table* (values x draws) of the constants.

    That holds the errors' covariance at each lag, and then each block's covariance matrix.
    An entry that is open above is mirrored, so that all hidden ones have an upper limit.

    Attributes:
        mirrors: -1 for the mirrored entries, and otherwise 1.
    """

    def __init__(
        self,
        errors: ErrorCovariance,
        entries: Entries,
        blocks: Sequence[Block],
        batches: Sequence[Batch],
    ):
        self.errors = errors
        self.entries = entries
        self.blocks = blocks
        self.columns = [Columns.of(block, entries) for block in blocks]
        self.mirrors = np.where(np.isinf(entries.high), -1.0, 1.0)
        self._low, self._high = np.sort([entries.low, entries.high] * self.mirrors, axis=0)
        self._lags = np.unique(np.concatenate([self._lags_of(b.members).ravel() for b in batches]))
        self._ends = np.cumsum([len(self._lags), *(block.width**2 for block in blocks)])[:-1]

    def _lags_of(self, members: Array) -> Array:
        positions = self.entries.positions[members]
        return self.errors.lags(positions[:, None], positions)

    def _links(self, members: Array) -> tuple[Array, Array]:
        """For each pair of errors, its place in the table, and whether they share a unit."""
        units = self.entries.units[members]
        return self._lags.searchsorted(self._lags_of(members)), units[:, None] == units

    def table(self, constants: Predictors) -> Array:
        parts = [self.errors.at_lags(constants, self._lags)]
        for block in self.blocks:
            (root,) = block.root(constants)
            parts.append(np.einsum("imd,jmd->ijd", root, root).reshape(block.width**2, -1))
        return np.vstack(parts)

    def covariances(self, members: Array, table: Array) -> Array:
        """Size x size x vectors x draws."""
        at_lags, *of_blocks = np.split(table, self._ends)
        places, share_a_unit = self._links(members)
        mirrors = self.mirrors[members]
        signs = mirrors[:, None] * mirrors
        total = at_lags[places] * (share_a_unit * signs)[..., None]
        for columns, matrix in zip(self.columns, of_blocks, strict=True):
            total += self._products(columns, members, signs) @ matrix
        return total

    def in_table(self, members: Array, slopes: Array) -> Array:
        """The transpose of `covariances`, for derivatives (size x size x vectors) in them."""
        places, share_a_unit = self._links(members)
        mirrors = self.mirrors[members]
        signs = mirrors[:, None] * mirrors
        in_errors = (slopes * share_a_unit * signs).ravel()
        parts = [np.bincount(places.ravel(), in_errors, len(self._lags))]
        for columns in self.columns:
            parts.append(np.tensordot(slopes, self._products(columns, members, signs), axes=3))
        return np.concatenate(parts)

    @staticmethod
    def _products(columns: Columns, members: Array, signs: Array) -> Array:
        """What each entry of a block's covariance adds to those of the `members`."""
        values = columns.values[members]
        shared = columns.share_a_level(members) * signs
        products = np.einsum("ijn,ina,jnb->ijnab", shared, values, values)
        return products.reshape(*signs.shape, -1)

    def conditioned(self, batch: Batch, means: Array, table: Array) -> Conditioned:
        """`means` are those of the batch's members (size x vectors x draws)."""
        members, exact, _, _ = batch
        root = cholesky(self.covariances(members, table))
        means = means * self.mirrors[members, None]
        low = self._low[members, None] - means
        high = self._high[members, None] - means
        standard = standardised(root[:exact, :exact], high[:exact])
        shift = times(root[exact:, :exact], standard)
        box = Box(root[exact:, exact:], low[exact:] - shift, high[exact:] - shift)
        return Conditioned(root, standard, box)
