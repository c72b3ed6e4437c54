"""Text and tables that print in a terminal and render in a notebook."""

import html
import textwrap
from abc import ABC, abstractmethod

import pandas as pd

from bayestobit.report.tables import formatted

type Block = str | pd.DataFrame


class Document(ABC):
    """Anything that shows as a sequence of paragraphs and tables."""

    @abstractmethod
    def _blocks(self) -> list[Block]: ...

    def __repr__(self) -> str:
        return "\n\n".join(
            "\n".join(
                textwrap.fill(line, 100, subsequent_indent="  ") for line in block.splitlines()
            )
            if isinstance(block, str)
            else formatted(block).to_string()
            for block in self._blocks()
        )

    def _repr_html_(self) -> str:
        return "\n".join(
            "<p>" + html.escape(block).replace("\n", "<br>") + "</p>"
            if isinstance(block, str)
            else formatted(block).to_html()
            for block in self._blocks()
        )
