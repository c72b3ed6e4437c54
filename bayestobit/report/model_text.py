"""The sentences of a report that depend on the model alone: why it, and what it assumes."""

from bayestobit.families.description import model_features
from bayestobit.families.family import Family
from bayestobit.priors.joint import JointPrior
from bayestobit.report.apa import in_series
from bayestobit.report.markup import capital


def describe_model(family: Family) -> str:
    sample, wording, features = family.sample, family.wording, model_features(family)
    roles = {"formula": "", "formula0": "regime 0 ", "formula1": "regime 1 "}
    formulas = [
        f"the {roles.get(key, key + ' ')}formula was {f.text}" for key, f in sample.formulas.items()
    ]
    outcome = f"the {family.outcome_name}" if family.observed.brackets else family.outcome_name
    sentences = [
        f"We analyzed {outcome} with {wording.noun}"
        + (f" ({', '.join(features)})" if features else "")
        + (f", because {wording.reason}." if wording.reason else "."),
        capital("; ".join(formulas)) + ".",
        wording.meaning,
    ]
    if "scale" in family.layout.designs:
        sentences.append("Coefficients of the scale formula concern the logarithm of sigma.")
    sentences += family.blocks.sentences
    if sample.survey:
        sentences.append(
            "The estimates and their uncertainty follow the survey's design; the counts of "
            "observations are unweighted."
        )
    elif (sample.weights != 1).any():
        sentences.append(
            f"The estimates use frequency weights that sum to {sample.weights.sum():,.10g}; "
            "the counts of observations are unweighted."
        )
    return " ".join(sentences)


def describe_priors(prior: JointPrior, table: str) -> str:
    chosen = [choice for choice in prior.choices if choice.by_user]
    rest = [choice for choice in prior.choices if not choice.by_user]
    if not chosen and any(choice.prior is None for choice in rest):
        return f"The coefficients had flat priors; {table} lists all priors."
    default = "weakly informative defaults, scaled to the data"
    if not chosen:
        return f"The priors were {default} ({table})."
    own = (
        in_series([f"{c.describe()} for {c.label}" for c in chosen])
        if len(chosen) <= 3
        else f"of {len(chosen)} parameters"
    )
    return (
        f"We chose the prior{('s' if len(chosen) > 1 else '')} {own}"
        + (f"; the others were {default}" if rest else "")
        + f" ({table})."
    )
