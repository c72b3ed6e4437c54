"""A model's blocks, and the questions that concern them together."""

from collections.abc import Collection, Iterable

from bayestobit.blocks.block import Block
from bayestobit.blocks.predictors import Predictor
from bayestobit.data.grouping import Grouping


class Blocks(tuple[Block, ...]):
    @property
    def hyperparameters(self) -> list[Predictor]:
        return [predictor for block in self for predictor in block.hyperparameters]

    def correlations_across(self, key: str) -> list[Predictor]:
        """Those between the effects in this equation and in any other."""
        return [correlation for block in self for correlation in block.correlations_across(key)]

    @property
    def groupings(self) -> list[Grouping]:
        return list(self.by_grouping)

    @property
    def by_grouping(self) -> dict[Grouping, Block]:
        """Those whose coefficients are effects, which predictions average over."""
        return {block.grouping: block for block in self if block.grouping}

    @property
    def in_theta(self) -> "Blocks":
        """Those whose coefficients follow the parameters in theta."""
        return Blocks(block for block in self if block.size and not block.grouping)

    @property
    def effect_count(self) -> int:
        return sum(block.size for block in self.by_grouping.values())

    def without(self, groupings: Collection[Grouping]) -> "Blocks":
        return Blocks(block for block in self if block.grouping not in groupings)

    @property
    def tie_all_rows(self) -> bool:
        """Whether some coefficients meet every row, so that no two rows are independent."""
        return bool(self.in_theta)

    def are_intercepts_of(self, keys: Iterable[str]) -> bool:
        """Whether all that is random is one factor's correlated intercepts in these equations."""
        if len(self) != 1 or self[0].has_slopes or len(self[0].components) != 1:
            return False
        return self[0].keys == list(keys)

    @property
    def features(self) -> list[str]:
        """For the model's title."""
        return list(dict.fromkeys(block.words.feature for block in self))

    @property
    def sentences(self) -> list[str]:
        """For a method section. A remark follows the last block that makes it."""
        sentences: list[str] = []
        for block in self:
            sentence = block.words.sentence
            remark = block.words.remark
            sentences = [known for known in sentences if known != remark] + [sentence, remark]
        return [sentence for sentence in sentences if sentence]
