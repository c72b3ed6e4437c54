"""What files of earlier formats say of a fit, restated as the current format has it."""

import re
from typing import Any

type Description = dict[str, Any]

# By the words in which format 1 gave them.
_ESTIMATORS = {"maximum likelihood": "ml", "two-step regression": "two-step"}
_COVARIANCES = {"clustered": "cluster", "robust": "robust", "bootstrap": "bootstrap"}


def _from_format_1(description: Description) -> Description:
    """That format kept only sentences of how a fit was made, and no default priors."""
    method = description["method"]
    is_posterior = "engine" in description
    if is_posterior:
        algorithm = method.replace("the fast", "an independence Metropolis-Hastings")
        facts = {"engine": description["engine"], "algorithm": algorithm}
    else:
        errors = description.get("errors", "")
        first_word = errors.split()[0].rstrip(",")
        facts = {
            "estimator": _ESTIMATORS.get(method, "other"),
            "cov": _COVARIANCES.get(first_word, "observed"),
            "loglik": description["loglik"],
            "errors": errors,
        }
    facts["method"] = method
    return description | {"facts": facts, "read_as": 1, "default_priors": None}


def _cluster_named_in(errors: str) -> str | None:
    """The column of clusters that a sentence about standard errors names."""
    match = re.match(r"clustered by (.*) \(\d|bootstrap.* clusters of (.*)", errors)
    if match is None:
        return None
    return match[1] or match[2]


def _from_format_2(description: Description) -> Description:
    """Only sentences told of an uncorrected Laplace's method, and of some fits' clusters."""
    facts = dict(description["facts"])
    if "errors" in facts:
        facts["is_approximate"] = facts["method"].endswith("with Laplace's method")
        facts["cluster"] = facts.get("cluster") or _cluster_named_in(facts["errors"])
    return description | {"facts": facts}


# Each leads from its format to the next.
_MIGRATIONS = {1: _from_format_1, 2: _from_format_2}


def migrated(description: Description, version: int) -> Description:
    """The `description` in a file of format `version`, as the current format would have it."""
    for from_version, migration in _MIGRATIONS.items():
        if from_version >= version:
            description = migration(description)
    return description
