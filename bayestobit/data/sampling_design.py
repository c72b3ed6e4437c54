"""How the rows were sampled, as far as standard errors depend on it."""

from typing import Any, Literal

import numpy as np
from scipy import sparse

from bayestobit.arguments import choose
from bayestobit.data.sample import STRATUM_SIZE, Sample
from bayestobit.data.weights import Survey, cluster_codes, sampled_shares
from bayestobit.notices import IdentificationWarning, notify
from bayestobit.numerics.autodiff import Array

type CovarianceKind = Literal["observed", "robust", "cluster", "pearson"]

_FEW_CLUSTERS = 10


class SamplingDesign:
    """Independent rows with frequency weights, or independent clusters of them, within strata.

    Attributes:
        codes: Each row's cluster, or None if rows are their own.
        strata: Each cluster's; `sizes` counts a stratum's clusters, those without rows included.
        unsampled: The share of each stratum's population that is not in the sample.
        count: Of the clusters that have rows.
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
        self.sample, self.cluster, self.df = sample, cluster, sample.weights.sum() - 1
        self.codes: Array | None = None
        if sample.survey:
            self._of_survey(sample.survey)
        elif cluster is not None:
            self._of_clusters(cluster)
        if self.cluster is not None and self.count < _FEW_CLUSTERS:
            message = (
                f"cluster={self.cluster!r} has only {self.count} clusters. With so few, clustered "
                "standard errors are much too small. Cluster at a finer level, give each cluster "
                f"a dummy with C({self.cluster}), or use fit() on a model with "
                f'group="{self.cluster}".'
            )
            notify(notes, IdentificationWarning, message)

    def _of_clusters(self, cluster: str) -> None:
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

    def _of_survey(self, survey: Survey) -> None:
        frame = self.sample.frame
        if self.cluster is not None and self.cluster != survey.cluster:
            if survey.cluster or survey.strata or survey.fpc:
                raise ValueError(
                    "The design is that of Survey(). Name the clusters there, and leave cluster= "
                    "out."
                )
            return self._of_clusters(self.cluster)
        (strata, self.codes), self.cluster = cluster_codes(survey, frame), survey.cluster
        first = np.unique(strata, return_index=True)[1]
        self.strata, self.sizes = (
            strata[np.unique(self.codes, return_index=True)[1]],
            frame[STRATUM_SIZE].to_numpy()[first],
        )
        self.count = len(self.strata)
        self.df = self.count - len(first)
        if self.df < 1:
            where = "one cluster" if self.count == 1 else "one cluster of each stratum"
            raise ValueError(
                f"The rows used all lie in {where}, so their variance between clusters is unknown. "
                "Take a wider subpopulation."
            )
        self.unsampled = np.ones(len(first))
        if survey.fpc:
            self.unsampled -= sampled_shares(survey, frame, frame[STRATUM_SIZE].to_numpy())[first]
        return None

    def __str__(self) -> str:
        if self.codes is None:
            return "scaled by the Pearson dispersion" if self.cov == "pearson" else "robust"
        parts = [f"clustered by {self.cluster} ({self.count:,} clusters)"] if self.cluster else []
        if self.sample.survey:
            parts += [f"{len(self.sizes):,} strata"] if len(self.sizes) > 1 else []
            parts = ["by the survey's design", *parts, f"{self.df:,} degrees of freedom"]
        return ", ".join(parts)

    def summing(self, weights: Array, units: Array | None) -> Any:
        """The matrix that adds weighted units up by cluster. `units` gives each row's, if they are
        groups.
        """
        if units is not None and self.cluster is None:  # groups are then what was sampled
            self._by_groups(units)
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

    def _by_groups(self, units: Array) -> None:
        assert self.sample.survey
        self.cluster = self.sample.factors[0]
        if self.sample.survey.strata or self.sample.survey.fpc:
            raise ValueError(
                "With groups, name the clusters that hold them, as in Survey(..., "
                f"cluster={self.cluster!r})."
            )
        self.codes, self.count = units, int(units.max()) + 1
        self._in_one_stratum()

    def in_strata(self, sums: Array) -> tuple[Array, Array, Array]:
        """Clusters' sums, with a zero for each stratum's empty ones: they, their strata, and how
        many each is.
        """
        strata = np.append(self.strata, np.arange(len(self.sizes)))
        counts = np.append(np.ones(len(sums)), self.sizes - np.bincount(self.strata))
        return np.concatenate([sums, np.zeros((len(self.sizes), *sums.shape[1:]))]), strata, counts

    def stratum_means(self, sums: Array) -> Array:
        totals = sparse.csr_array(
            (1 / self.sizes[self.strata], (self.strata, np.arange(len(sums))))
        ) @ sums.reshape(len(sums), -1)
        return totals.reshape(-1, *sums.shape[1:])

    def deviations(self, sums: Array) -> Array:
        """Rows whose cross-products are the covariance of the total of the clusters' `sums`."""
        padded, strata, counts = self.in_strata(sums)
        factors = counts * (self.unsampled * self.sizes / (self.sizes - 1))[strata]
        return (padded - self.stratum_means(sums)[strata]) * np.sqrt(factors)[:, None]

    def sandwich_root(self, scores: Array, weights: Array, units: Array | None = None) -> Array:
        """A root of the covariance of the scores' sum, as R's survey and sandwich have it."""
        rows = (
            scores * np.sqrt(weights)[:, None]
            if self.codes is None
            else self.deviations(self.summing(weights, units) @ scores)
        )
        meat = rows.T @ rows
        size = np.sqrt(np.maximum(np.diag(meat), 1e-300))
        values, vectors = np.linalg.eigh(meat / size / size[:, None])
        return size[:, None] * vectors * np.sqrt(np.maximum(values, 0))

    def degrees(self, units: Array | None = None) -> float:
        """Of the t for a sandwich's intervals, given each row's group if groups are the units."""
        if self.codes is not None:
            return self.df
        return np.inf if units is None else float(units.max())

    def require_enough(self, parameters: int) -> None:
        if parameters > self.df:
            raise ValueError(
                f"The model has {parameters} parameters, but the design only {self.df:g} degrees "
                "of freedom "
                "(clusters less strata). Remove terms, or model the clusters with a term such as "
                "(1 | cluster)."
            )

    def resample(self, rng: np.random.Generator, merged: Array) -> Array:
        """The weights of a bootstrap resample, summed over the rows that share a `merged` code."""
        weights = self.sample.weights
        if self.codes is not None:
            repeats = np.bincount(rng.integers(self.count, size=self.count), minlength=self.count)
            return np.bincount(merged, weights * repeats[self.codes])
        total = weights.sum()
        count = max(round(total), 2)
        return rng.multinomial(count, np.bincount(merged, weights) / total) * (total / count)
