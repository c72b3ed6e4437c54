"""Text and tables that print in a terminal, render in a notebook, and export."""

from abc import ABC, abstractmethod

import pandas as pd

from bayestobit.report.formats import HTML, LATEX, MARKDOWN, TEXT, Format
from bayestobit.report.markup import Heading, Prose
from bayestobit.report.tables import Grid

type Passage = str | Heading | Prose | pd.DataFrame | Grid


class Document(ABC):
    """Anything that shows as a sequence of paragraphs and tables."""

    @abstractmethod
    def _passages(self) -> list[Passage]: ...

    def _in_format(self, form: Format) -> str:
        return "\n\n".join(_write_passage(passage, form) for passage in self._passages())

    def to_markdown(self) -> str:
        """The printed text and tables as Markdown, with pipe tables."""
        return self._in_format(MARKDOWN)

    def to_html(self) -> str:
        """The printed text and tables as a fragment of HTML."""
        # The classes keep a notebook from reading two dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">\n{self._in_format(HTML)}\n</div>'

    def to_latex(self) -> str:
        """The printed text and tables as a fragment of LaTeX, which needs `booktabs`."""
        return self._in_format(LATEX)

    def __repr__(self) -> str:
        return self._in_format(TEXT)

    def _repr_html_(self) -> str:
        return self.to_html()


def _write_passage(passage: Passage, form: Format) -> str:
    if isinstance(passage, pd.DataFrame):
        return form.table(Grid.from_frame(passage))
    if isinstance(passage, Grid):
        return form.table(passage)
    if isinstance(passage, Heading):
        return form.heading.format(form.escape(passage))
    return form.paragraph(passage)
