"""How paragraphs and tables are written as plain text, Markdown, HTML and LaTeX."""

import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass

from bayestobit.report import latex, markup
from bayestobit.report.markup import Prose
from bayestobit.report.tables import Grid

WIDTH = 100
_UNBROKEN = re.compile(r" [=<>] |% Cr?I \[[^]]*]| of [\d,]+ \(\d")  # statistics stay on one line


@dataclass(frozen=True)
class Format:
    escape: Callable[[str], str]
    lines: Callable[[list[str]], str]  # makes a paragraph of escaped lines
    table: Callable[[Grid], str]  # of escaped cells
    italic: str = "{}"
    heading: str = "{}"
    padding: tuple[str, str] = ("", "")  # blanks as wide as a digit and as a decimal point
    paged: Callable[[Grid, Callable[[Grid], str]], str] = lambda grid, written: written(grid)

    def inline(self, text: str | Prose) -> str:
        return "".join(
            self.italic.format(self.escape(run)) if italic else self.escape(run)
            for run, italic in Prose.of(text).runs
        )

    def paragraph(self, text: str | Prose) -> str:
        return self.lines(self.inline(text).splitlines())

    def grid(self, grid: Grid) -> str:
        def written(part: Grid) -> str:
            return self.table(part.map(lambda cell: self.inline(cell).replace("\n", " ")))

        return self.paged(grid.aligned(*self.padding), written)


def _wrapped(lines: list[str]) -> str:
    indent = "  " if len(lines) > 1 else ""
    glued = (_UNBROKEN.sub(lambda match: match[0].replace(" ", "\0"), line) for line in lines)
    wrapper = textwrap.TextWrapper(WIDTH, subsequent_indent=indent, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, glued)).replace("\0", " ")


def _tabulated(grid: Grid, style: str) -> str:
    from tabulate import tabulate

    return tabulate(
        grid.rows,
        [str(name) for name in grid.header],
        style,
        colalign=grid.sides if grid.rows else None,
        disable_numparse=True,
        preserve_whitespace=True,
    )


def _text_table(grid: Grid) -> str:
    lines = [line.rstrip() for line in _tabulated(grid, "simple").splitlines()]
    if grid.foot_from is not None:
        lines.insert(2 + grid.foot_from, lines[1])
    return "\n".join(lines)


def _html_table(grid: Grid) -> str:
    rule = "1px solid currentColor"
    table = _tabulated(grid, "unsafehtml").replace(
        "<thead>", f'<thead style="border-bottom: {rule}">'
    )
    table = table.replace("<td>", '<td style="text-align: left;">')
    table = table.replace("<th>", '<th style="text-align: left;">')
    if grid.foot_from is not None:
        *head, rest = table.split("<tr>", grid.foot_from + 2)
        table = f'{"<tr>".join(head)}<tr style="border-top: {rule}">{rest}'
    style = f"border-collapse: collapse; border-top: {rule}; border-bottom: {rule}"
    return table.replace("<table>", f'<table cellpadding="4" style="{style}">')


def _latex_table(grid: Grid) -> str:
    """The library's own booktabs style would escape the cells again."""
    table = _tabulated(grid, "latex_raw")
    for rule in (r"\toprule", r"\midrule", r"\bottomrule"):
        table = table.replace(r"\hline", rule, 1)
    if grid.foot_from is not None:
        lines = table.splitlines()
        lines.insert(lines.index(r"\midrule") + 1 + grid.foot_from, r"\midrule")
        table = "\n".join(lines)
    return table


_FIGURE_SPACES = ("\u2007", "\u2008")
TEXT = Format(str, _wrapped, _text_table, padding=(" ", " "))
MARKDOWN = Format(
    markup.escape_markdown,
    lambda lines: "  \n".join(map(markup.guard_markdown_line, lines)),
    lambda grid: _tabulated(grid, "pipe"),
    italic="*{}*",
    heading="**{}**",
)
HTML = Format(
    markup.escape_html,
    lambda lines: f"<p>{'<br>'.join(lines)}</p>",
    _html_table,
    italic="<i>{}</i>",
    heading="<h4>{}</h4>",
    padding=_FIGURE_SPACES,
)
LATEX = Format(
    latex.escape_latex,
    lambda lines: "\\smallskip\\noindent " + " \\\\\n".join(filter(None, lines)),
    _latex_table,
    italic="\\textit{{{}}}",
    heading="\\subsubsection*{{{}}}",
    padding=_FIGURE_SPACES,
    paged=latex.fitted,
)
