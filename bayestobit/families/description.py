"""A family's title and rows in words, from its wording and its blocks."""

from bayestobit.families.family import Family


def model_features(family: Family) -> list[str]:
    features = [*family.wording.features, *family.blocks.features]
    if family.dependence:
        features.append(family.dependence.covariance.words.feature)
    if family.stages:
        features.append(f"instruments for {', '.join(family.stages.names)}")
    if family.censored_predictors:
        features.append(f"censored {', '.join(family.censored_predictors.members)}")
    return features


def model_title(family: Family) -> str:
    return ", ".join([family.wording.name, *model_features(family)])


def describe_rows(family: Family) -> str:
    """How the rows divide, and how many groups they form."""
    groupings = family.clusterings
    if len(groupings) == 1:
        counts = [f"{len(groupings[0].levels):,} groups"]
    else:
        counts = [f"{len(grouping.levels):,} levels of {grouping.name}" for grouping in groupings]
    if family.censored_predictors:
        counts += [member.rows for member in family.censored_predictors.members.values()]
    return "; ".join([family.wording.rows, *counts])
