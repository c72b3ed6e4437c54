"""How the rows were sampled, as far as standard errors depend on it."""

import copy
from typing import Any, Literal

import numpy as np
from scipy import sparse

from bayestobit.arguments import choose
from bayestobit.data.sample import Sample
from bayestobit.data.weights import STRATUM_SIZE, Survey, cluster_codes, first_rows, sampled_shares
from bayestobit.notices import IdentificationWarning, notify
from bayestobit.numerics.autodiff import Array

type CovarianceKind = Literal["observed", "robust", "cluster", "pearson"]

_FEW_CLUSTERS = 10  # a rule of thumb: with fewer, users are warned about their standard errors


def _groups_of(units: Array | None) -> Array | None:
    """None if each row is a unit of its own."""
    return None if units is None or np.array_equal(units, np.arange(len(units))) else units


class SamplingDesign:
    """Independent rows with frequency weights, or independent clusters of them, within strata.

    Attributes:
        codes: Each row's cluster, or None if rows are their own.
        strata: Each cluster's stratum.
        sizes: The number of clusters in each stratum, those without rows included.
        unsampled: The share of each stratum's population that is not in the sample.
        count: The number of clusters that have rows.
        df: The degrees of freedom: those clusters less their strata, as in R's survey.
    """

    def __init__(self, sample: Sample, cov: Any, cluster: str | None, notes: list[str]):
        choose("cov", cov, ("observed", "robust", "cluster", "pearson"))
        if cov == "cluster" and cluster is None:
            raise ValueError(
                'cov="cluster" needs the column that names the clusters: cluster="id".'
            )
        if cov in ("robust", "pearson") and cluster is not None:
            raise ValueError(f'cluster= goes with cov="cluster", not with cov="{cov}".')
        self.cov: CovarianceKind = "cluster" if cluster is not None or sample.survey else cov
        self.sample = sample
        self.cluster = cluster
        self.df = sample.weights.sum() - 1
        self.codes: Array | None = None
        if sample.survey:
            self._use_survey(sample.survey)
        elif cluster is not None:
            self._use_clusters(cluster)
        if self.cluster is not None and self.count < _FEW_CLUSTERS:
            message = (
                f"cluster={self.cluster!r} has only {self.count} clusters. With so few, clustered "
                "standard errors are much too small. Cluster at a finer level, give each cluster "
                f"a dummy with C({self.cluster}), or use fit() on a model with "
                f'group="{self.cluster}".'
            )
            notify(notes, IdentificationWarning, message)

    def _use_clusters(self, cluster: str) -> None:
        if self.sample.is_saved and cluster not in self.sample.source:
            raise ValueError(
                f"The saved file lacks the column {cluster!r}, which names the clusters: files of "
                "formats 1 and 2 did not keep it. Fit the model to the data again."
            )
        self.codes = self.sample.labels(cluster).cat.codes.to_numpy(int)
        self.count = int(self.codes.max()) + 1
        if self.count < 2:
            raise ValueError(f"cluster={cluster!r} has one level; it needs many.")
        self._in_one_stratum()

    def _in_one_stratum(self) -> None:
        self.strata = np.zeros(self.count, int)
        self.sizes = np.array([self.count])
        self.unsampled = np.ones(1)
        self.df = self.count - 1

    def _use_survey(self, survey: Survey) -> None:
        frame = self.sample.frame
        if self.cluster is not None and self.cluster != survey.cluster:
            if survey.cluster or survey.strata or survey.fpc:
                raise ValueError(
                    "The design is that of Survey(). Name the clusters there, and leave cluster= "
                    "out."
                )
            self._use_clusters(self.cluster)
            return
        self.cluster = survey.cluster
        stratum_by_row, self.codes = cluster_codes(survey, frame)
        row_by_stratum = first_rows(stratum_by_row)
        self.strata = stratum_by_row[first_rows(self.codes)]
        self.sizes = frame[STRATUM_SIZE].to_numpy()[row_by_stratum]
        self.count = len(self.strata)
        self.df = self.count - len(self.sizes)
        if self.df < 1:
            where = "one cluster" if self.count == 1 else "one cluster of each stratum"
            raise ValueError(
                f"The rows used all lie in {where}, so their variance between clusters is unknown. "
                "Take a wider subpopulation."
            )
        self.unsampled = np.ones(len(self.sizes))
        if survey.fpc:
            self.unsampled -= sampled_shares(survey, frame)[row_by_stratum]

    def __str__(self) -> str:
        if self.codes is None:
            return "scaled by the Pearson dispersion" if self.cov == "pearson" else "robust"
        parts = []
        if self.cluster:
            parts.append(f"clustered by {self.cluster} ({self.count:,} clusters)")
        if self.sample.survey:
            if len(self.sizes) > 1:
                parts.append(f"{len(self.sizes):,} strata")
            parts = ["by the survey's design", *parts, f"{self.df:,} degrees of freedom"]
        return ", ".join(parts)

    def summing(self, weights: Array, units: Array | None) -> Any:
        """The sparse matrix (clusters x units) that adds up weighted units by cluster.

        The units are rows, unless `units` gives each row's group.
        """
        units = _groups_of(units)
        if units is not None and self.cluster is None:  # groups are then what was sampled
            self._use_groups_as_clusters(units)
        codes = self.codes
        assert codes is not None
        if units is not None:
            codes = np.zeros(len(weights), dtype=int)
            codes[units] = self.codes
            if (codes[units] != self.codes).any():
                raise ValueError(
                    f"Each {self.sample.factors[0]!r} must lie within one {self.cluster!r} to "
                    "cluster on it."
                )
        return sparse.csr_array((weights, (codes, np.arange(len(codes)))))

    def _use_groups_as_clusters(self, units: Array) -> None:
        assert self.sample.survey
        self.cluster = self.sample.factors[0]
        if self.sample.survey.strata or self.sample.survey.fpc:
            raise ValueError(
                "With groups, name the clusters that hold them, as in Survey(..., "
                f"cluster={self.cluster!r})."
            )
        self.codes = units
        self.count = int(units.max()) + 1
        self._in_one_stratum()

    def clustered_by(self, codes: Array) -> "SamplingDesign":
        """A copy whose clusters have these `codes`, in one stratum."""
        other = copy.copy(self)
        other.codes = codes
        other.count = int(codes.max()) + 1
        other._in_one_stratum()
        return other

    def in_strata(self, sums: Array) -> tuple[Array, Array, Array]:
        """The clusters' `sums`, and then one zero for all the empty clusters of each stratum.

        Returns those entries, the stratum of each, and the number of clusters that each stands for.
        """
        zeros = np.zeros((len(self.sizes), *sums.shape[1:]))
        empty_clusters = self.sizes - np.bincount(self.strata)
        strata = np.append(self.strata, np.arange(len(self.sizes)))
        counts = np.append(np.ones(len(sums)), empty_clusters)
        return np.concatenate([sums, zeros]), strata, counts

    def averaging(self) -> Any:
        """The sparse matrix (strata x clusters) of means, where empty clusters count as zero."""
        shares = 1 / self.sizes[self.strata]
        return sparse.csr_array((shares, (self.strata, np.arange(len(shares)))))

    def deviations(self, sums: Array) -> Array:
        """Rows whose cross-products are the covariance of the total of the clusters' `sums`."""
        padded, strata, counts = self.in_strata(sums)
        corrections = self.unsampled * self.sizes / (self.sizes - 1)
        centred = padded - (self.averaging() @ sums)[strata]
        return centred * np.sqrt(counts * corrections[strata])[:, None]

    def sandwich_root(self, scores: Array, weights: Array, units: Array | None = None) -> Array:
        """A root of the covariance of the scores' sum, as R's survey and sandwich have it.

        For a survey, this is the linearisation estimator (Binder, 1983).
        """
        if self.codes is None:
            rows = scores * np.sqrt(weights)[:, None]
        else:
            rows = self.deviations(self.summing(weights, units) @ scores)
        meat = rows.T @ rows
        # On the scale of correlations, the parameters' units cannot spoil the eigenvalues.
        scale = np.sqrt(np.maximum(np.diag(meat), 1e-300))
        values, vectors = np.linalg.eigh(meat / scale / scale[:, None])
        return scale[:, None] * vectors * np.sqrt(np.maximum(values, 0))

    def degrees(self, units: Array | None = None) -> float:
        """The t's degrees of freedom for a sandwich. `units` gives each row's group, if any."""
        if self.codes is not None:
            return self.df
        groups = _groups_of(units)
        return np.inf if groups is None else float(groups.max())

    def require_enough(self, parameters: int) -> None:
        """Refuse more parameters than the design has degrees of freedom."""
        if parameters > self.df:
            raise ValueError(
                f"The model has {parameters} parameters, but the design only {self.df:g} degrees "
                "of freedom (clusters less strata). Remove terms, or model the clusters with a "
                "term such as (1 | cluster)."
            )

    def resample(self, rng: np.random.Generator, merged: Array) -> Array:
        """The weights of a bootstrap resample, summed over the rows that share a `merged` code."""
        weights = self.sample.weights
        if self.codes is not None:
            drawn = rng.integers(self.count, size=self.count)
            repeats = np.bincount(drawn, minlength=self.count)
            return np.bincount(merged, weights * repeats[self.codes])
        total = weights.sum()
        count = max(round(total), 2)
        shares = np.bincount(merged, weights) / total
        return rng.multinomial(count, shares) * (total / count)
