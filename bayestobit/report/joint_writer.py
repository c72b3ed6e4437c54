"""What the report of a joint model says of each outcome in turn."""

from functools import cached_property
from typing import Any

from bayestobit.arguments import choose, listed
from bayestobit.estimands.which import Names
from bayestobit.families.quantities import Quantity
from bayestobit.report.apa import in_series
from bayestobit.report.bayesian_writer import BayesianWriter
from bayestobit.report.document import Passage
from bayestobit.report.frequentist_writer import FrequentistWriter
from bayestobit.report.interactions import Interactions
from bayestobit.report.markup import capital, joined
from bayestobit.report.model_text import describe_outcome, describe_weights
from bayestobit.report.writer import Writer


class _JointWriter(Writer[Any]):
    of_one: type[BayesianWriter | FrequentistWriter]

    @cached_property
    def _writers(self) -> dict[str, Any]:
        return {name: self.of_one(fit, self.prob) for name, fit in self.result.outcomes.items()}

    def model(self) -> list[Passage]:
        family = self.family
        assert family.dependence
        sentences = [
            f"We analyzed {len(family.members)} outcomes in one joint model.",
            family.dependence.covariance.words.sentence,
            *family.blocks.sentences,
            *describe_weights(family.sample),
        ]
        members = [f"{name}: {describe_outcome(m)}" for name, m in family.members.items()]
        return [" ".join(sentences), *members]

    def reported_quantities(self) -> list[Quantity]:
        return [q for writer in self._writers.values() for q in writer.reported_quantities()]

    def paragraphs(self, variables: Names) -> list[Passage]:
        """One for each outcome that has any of the `variables`."""
        if variables is not None:
            known = self.family.sample.variables
            variables = [choose("variable", name, known) for name in listed("variables", variables)]
        paragraphs: list[Passage] = []
        for name, writer in self._writers.items():
            own = variables and [v for v in variables if v in writer.family.sample.variables]
            if findings := writer.paragraphs(own):
                paragraphs.append(joined([f"{name}:", *findings]))
        return paragraphs

    def interactions_by_prefix(self) -> dict[str, Interactions]:
        return {f"{name}:": writer.interactions for name, writer in self._writers.items()}

    def effect_meanings(self) -> list[str]:
        targets: dict[str, list[str]] = {}
        for quantity in self.reported_quantities():
            targets.setdefault(quantity.name, []).append(f"the {quantity.words}")
        notes = [
            f"{capital(which)} = the effect on {in_series(words, '; ')}."
            for which, words in targets.items()
        ]
        return [*notes, "Each is averaged over the observations that have its outcome."]


class JointBayesianWriter(_JointWriter, BayesianWriter):
    of_one = BayesianWriter

    def predictive_check(self) -> str:
        checks = {name: writer.predictive_check() for name, writer in self._writers.items()}
        names_by_verdict: dict[str, list[str]] = {}
        for name, verdict in checks.items():
            names_by_verdict.setdefault(verdict, []).append(name)
        return " ".join(
            f"For {in_series(names)}, {verdict[0].lower()}{verdict[1:]}"
            for verdict, names in names_by_verdict.items()
            if verdict
        )


class JointFrequentistWriter(_JointWriter, FrequentistWriter):
    of_one = FrequentistWriter
