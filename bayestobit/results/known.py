"""Reading `groups=`."""

from collections.abc import Sequence

from bayestobit.arguments import choose
from bayestobit.estimands.known_groups import Known
from bayestobit.families.family import Family
from bayestobit.results.draws import groupings_named

type Groups = str | Sequence[str]


def what_is_known(family: Family, groups: Groups) -> Known:
    by_name = {grouping.name: grouping for grouping in family.clusterings}
    if isinstance(groups, str):
        choose("groups", groups, ("average", "known", *by_name))
        if groups == "known" and family.has_tied_errors:
            return Known(family.groupings, has_units=True)
        if groups == "known":
            return Known(groupings_named(family, []))
        groups = [] if groups == "average" else [groups]
    named = [by_name[choose("factor", name, by_name)] for name in groups]
    return Known([g for g in named if g in family.groupings], family.error_units in named)
