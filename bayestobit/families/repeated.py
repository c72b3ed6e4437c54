"""Repeated measures: the errors that `us(visit | id)` and `ar1(t | id)` describe."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayestobit.blocks.block import Words
from bayestobit.blocks.errors.covariance import Entries, ErrorCovariance
from bayestobit.blocks.errors.serial import Serial, Series
from bayestobit.blocks.errors.unstructured import MOST_POSITIONS, Unstructured
from bayestobit.data.grouping import MISSING_LEVEL, Grouping
from bayestobit.data.sample import Sample
from bayestobit.data.table import Table
from bayestobit.data.weights import Frequencies
from bayestobit.families.dependence import Dependence, Places
from bayestobit.families.responses import LatentResponse
from bayestobit.formula.correlated import ErrorTerm
from bayestobit.formula.design import Design
from bayestobit.formula.levels import label
from bayestobit.numerics.autodiff import Array


def _refuse_other_features(sample: Sample, response: LatentResponse, term: ErrorTerm) -> None:
    reasons = {
        "needs normal errors. Leave errors= out, or for a 0/1 outcome use Probit": (
            response.errors != "normal"
        ),
        "gives the errors their variance itself. Leave scale= out": "scale" in sample.formulas,
        "does not go with endogenous=, whose first stage would have independent errors. Leave "
        "the term out, and pass cluster= to mle() or fit()": bool(sample.stages),
        "does not go with Truncated: each row's chance of being sampled would depend on rows "
        "that were not. Leave it out, and pass cluster= to mle() or fit()": response.is_truncated,
        "does not go with Frequencies, since a repeated row would repeat its error. Repeat whole "
        "units in the data, under new names": isinstance(sample.weighting, Frequencies),
    }
    for reason, holds in reasons.items():
        if holds:
            raise ValueError(f"{term.written} {reason}.")


class RepeatedMeasures(Dependence):
    """One equation, whose rows belong to units."""

    ties_rows = True

    def __init__(self, sample: Sample, response: LatentResponse, term: ErrorTerm):
        _refuse_other_features(sample, response, term)
        self._sample = sample
        self._term = term
        units = np.zeros(len(sample), dtype=np.intp)
        if term.columns:
            self.grouping = Grouping(sample, ":".join(term.columns), term.columns)
            units = self.grouping.codes
        self._visits = None
        if visits := sample.formulas["formula"].visits:
            self._visits = Design(visits, sample.frame)
        positions = self._positions(sample.frame)
        rows = np.arange(len(sample))
        self.entries = Entries(
            [response.names.key], 0 * rows, rows, units, positions, *response.observed.ends
        )
        gaps = self._checked_gaps()
        if self._visits:
            self.covariance = self._unstructured(response)
            self.scales = self._visits if response.scale else None
            if not response.scale:  # the visit then moves nothing but through the formula's terms
                sample.variables = replace(sample.formulas["formula"], visits=None).variables
        else:
            self.covariance = self._serial(response, gaps)

    def _positions(self, frame: pd.DataFrame) -> Array:
        if self._visits:
            return self._visits.build(frame).argmax(axis=1)
        return frame[self._term.position].to_numpy(float)

    def _checked_gaps(self) -> Array:
        """Between the neighbouring positions of each unit."""
        term = self._term
        order, gaps = Series.of(self.entries.units, self.entries.positions.astype(float))
        if np.isinf(gaps).all():
            raise ValueError(
                f"Every level of {term.columns[0] if term.columns else term.position!r} has one "
                f"row, so {term.written} has no correlation to find. Name the column that repeats."
            )
        if not gaps.all():
            row = self._sample.frame.iloc[order[gaps.argmin()]]
            where = ", ".join(
                f"{name} = {label(row[name])}" for name in (*term.columns, term.position)
            )
            cure = "name the units" if not term.columns else "add the column that tells units apart"
            example = ":".join(["site", *term.columns])
            raise ValueError(
                f"{term.written} takes one row of a unit at each {term.position!r}, but "
                f"{np.sum(gaps == 0):,} row(s) repeat one, such as {where}. Keep one of each, or "
                f"{cure}, as in {term.kind}({term.position} | {example})."
            )
        return gaps[np.isfinite(gaps)]

    def _unstructured(self, response: LatentResponse) -> ErrorCovariance:
        term = self._term
        _, first_rows = np.unique(self.entries.positions, return_index=True)
        labels = [str(label(value)) for value in self._sample.frame[term.position].iloc[first_rows]]
        if len(labels) > MOST_POSITIONS:
            raise ValueError(
                f"{term.written} takes up to {MOST_POSITIONS} visits, and {term.position!r} has "
                f"{len(labels):,}. For a series of times write ar1(), or else merge visits."
            )
        names = [f"sigma[{visit}]" for visit in labels]
        scale = response.scale
        covariance = Unstructured(
            labels, [replace(scale, key=name, names=[name]) if scale else None for name in names]
        )
        self._require_informed(covariance, response)
        what = "covariance" if scale else "correlation"
        covariance.words = Words(
            feature=f"unstructured {what} over {term.position}",
            sentence=f"The errors of each level of {':'.join(term.columns)} had an unstructured "
            f"{what} over the {len(labels)} levels of {term.position}, of which missing ones were "
            "taken to be missing at random.",
            spelling=term.written,
        )
        return covariance

    def _require_informed(self, covariance: Unstructured, response: LatentResponse) -> None:
        term = self._term
        if pair := covariance.never_together(self.entries):
            raise ValueError(
                f"No unit has rows at both {term.position} = {pair[0]} and {pair[1]}, so nothing "
                f"tells their correlation. Merge or drop a visit, or write ar1() or "
                f"(1 | {term.columns[0]}) in place of {term.written}."
            )
        measured = np.bincount(self.entries.positions, response.observed.bounded)
        if response.scale and not measured.all():
            visit = covariance.labels[int(measured.argmin())]
            raise ValueError(
                f"The outcome is censored in every row at {term.position} = {visit}, so nothing "
                f"tells that visit's SD. Drop the visit, or write ar1() or "
                f"(1 | {term.columns[0]}), which have one SD for all."
            )

    def _serial(self, response: LatentResponse, gaps: Array) -> ErrorCovariance:
        term = self._term
        covariance = Serial(response.scale, float(np.median(gaps)))
        within = f" within each level of {':'.join(term.columns)}" if term.columns else ""
        covariance.words = Words(
            feature=f"autoregressive in {term.position}",
            sentence=f"The errors followed a first-order autoregression in continuous "
            f"{term.position}{within}.",
            spelling=term.written,
        )
        return covariance

    def places_in(self, data: Table) -> Places:
        alone = super().places_in(data)
        if self._term.position not in {*data.names, *data.index.names}:
            return alone
        positions, has_one = self._positions_in(data)
        shared = self.grouping.shared_in(data) if self.grouping else 0
        return Places(np.where(has_one, shared, -1 - alone.units), positions)

    def fitted_places_in(self, data: Table) -> tuple[Places, Array]:
        positions, has_one = self._positions_in(data)
        units = self.grouping.codes_in(data) if self.grouping else np.zeros(len(data), np.intp)
        return Places(units, positions), has_one & (units != MISSING_LEVEL)

    def _positions_in(self, data: Table) -> tuple[Array, Array]:
        """And which rows have one."""
        name = self._term.position
        frame = self._sample.conform_frame(data, [name], [])
        has_one = frame[name].notna().to_numpy()
        positions = np.zeros(len(data), self.entries.positions.dtype)
        if has_one.any():
            positions[has_one] = self._positions(frame[has_one].reset_index(drop=True))
        return positions, has_one
