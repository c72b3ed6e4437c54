"""The method and results sections of a paper, with their tables."""

from typing import cast

from bayestobit.estimands.which import Names
from bayestobit.report.bayesian_writer import BayesianWriter
from bayestobit.report.document import Document, Passage
from bayestobit.report.frequentist_writer import FrequentistWriter
from bayestobit.report.joint_writer import JointBayesianWriter, JointFrequentistWriter
from bayestobit.report.protocols import FrequentistResult, Result, is_bayesian


class Report(Document):
    """A draft of a paper's method and results, in APA 7 style."""

    def __init__(self, result: Result, variables: Names = None, prob: float = 0.95):
        writer: BayesianWriter | FrequentistWriter
        if result.family.members:
            kind = JointBayesianWriter if is_bayesian(result) else JointFrequentistWriter
            writer = kind(result, prob)
        elif is_bayesian(result):
            writer = BayesianWriter(result, prob)
        else:
            writer = FrequentistWriter(cast(FrequentistResult, result), prob)
        self._content = writer.passages(variables)

    def _passages(self) -> list[Passage]:
        return self._content
