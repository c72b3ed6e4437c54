"""What files of earlier formats say of a fit, restated as the current format has it.

How their data and formulas were read is asked of `Table.predates`.
"""

import re
from typing import Any


def _from_format_1(description: dict[str, Any]) -> dict[str, Any]:
    """That format kept only sentences of how a fit was made, and no default priors."""
    method, errors = description["method"], description.get("errors", "")
    if "engine" in description:
        algorithm = method.replace("the fast", "an independence Metropolis-Hastings")
        facts = {"engine": description["engine"], "algorithm": algorithm}
    else:
        estimators = {"maximum likelihood": "ml", "two-step regression": "two-step"}
        covs = {"clustered": "cluster", "robust": "robust", "bootstrap": "bootstrap"}
        facts = {
            "estimator": estimators.get(method, "other"),
            "cov": covs.get(errors.split()[0].rstrip(","), "observed"),
            "loglik": description["loglik"],
            "errors": errors,
        }
    return description | {"facts": facts | {"method": method}, "read_as": 1, "default_priors": None}


def _from_format_2(description: dict[str, Any]) -> dict[str, Any]:
    """Only sentences told of an uncorrected Laplace's method, and of some fits' clusters."""
    facts = dict(description["facts"])
    if "errors" in facts:
        facts["is_approximate"] = facts["method"].endswith("with Laplace's method")
        named = re.match(r"clustered by (.*) \(\d|bootstrap.* clusters of (.*)", facts["errors"])
        facts["cluster"] = facts.get("cluster") or (named[1] or named[2] if named else None)
    return description | {"facts": facts}


def migrated(description: dict[str, Any], version: int) -> dict[str, Any]:
    for migration in (_from_format_1, _from_format_2)[version - 1 :]:
        description = migration(description)
    return description
