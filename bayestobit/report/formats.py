"""How paragraphs and tables are written as plain text, Markdown, HTML and LaTeX."""

import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass

from bayestobit.report import markup
from bayestobit.report.latex import escape_latex
from bayestobit.report.latex_pages import fit_to_page
from bayestobit.report.markup import DIGIT_BLANK, POINT_BLANK, Prose, as_prose
from bayestobit.report.tables import Grid

_LINE_WIDTH = 100
_UNBROKEN = re.compile(r" [=<>] |% Cr?I \[[^]]*]| of [\d,]+ \(\d")  # statistics stay on one line
_UNBREAKABLE_SPACE = "\0"  # replaces their spaces while lines are wrapped


@dataclass(frozen=True)
class Format:
    """One output format. `italic` and `heading` are templates for `str.format`."""

    escape: Callable[[str], str]
    join_lines: Callable[[list[str]], str]  # makes a paragraph of escaped lines
    write_table: Callable[[Grid], str]  # takes escaped cells
    italic: str = "{}"
    heading: str = "{}"
    blanks: tuple[str, str] = ("", "")  # as wide as a digit, and as a decimal point
    paginate: Callable[[Grid, Callable[[Grid], str]], str] | None = None

    def inline(self, text: str | Prose) -> str:
        """The text escaped, with its italics marked."""
        parts = []
        for span in as_prose(text).spans:
            escaped = self.escape(span.text)
            parts.append(self.italic.format(escaped) if span.is_italic else escaped)
        return "".join(parts)

    def paragraph(self, text: str | Prose) -> str:
        return self.join_lines(self.inline(text).splitlines())

    def table(self, grid: Grid) -> str:
        grid = grid.aligned(*self.blanks)
        if self.paginate:
            return self.paginate(grid, self._escaped_table)
        return self._escaped_table(grid)

    def _escaped_table(self, grid: Grid) -> str:
        escaped = grid.map(lambda cell: self.inline(cell).replace("\n", " "))
        return self.write_table(escaped)


def _tabulated(grid: Grid, style: str) -> str:
    from tabulate import tabulate

    return tabulate(
        grid.rows,
        [str(name) for name in grid.header],
        style,
        colalign=grid.alignments if grid.rows else None,
        disable_numparse=True,
        preserve_whitespace=True,
    )


def _text_paragraph(lines: list[str]) -> str:
    """Each line is wrapped. If there are several, a hanging indent tells them apart."""
    indent = "  " if len(lines) > 1 else ""
    wrapper = textwrap.TextWrapper(_LINE_WIDTH, subsequent_indent=indent, break_on_hyphens=False)
    wrapped = []
    for line in lines:
        protected = _UNBROKEN.sub(lambda match: match[0].replace(" ", _UNBREAKABLE_SPACE), line)
        wrapped.append(wrapper.fill(protected))
    return "\n".join(wrapped).replace(_UNBREAKABLE_SPACE, " ")


def _text_table(grid: Grid) -> str:
    lines = [line.rstrip() for line in _tabulated(grid, "simple").splitlines()]
    if grid.footer_start is not None:
        rule = lines[1]  # the header and this rule precede the rows
        lines.insert(2 + grid.footer_start, rule)
    return "\n".join(lines)


def _markdown_paragraph(lines: list[str]) -> str:
    return "  \n".join(markup.guard_markdown_line(line) for line in lines)


def _markdown_table(grid: Grid) -> str:
    return _tabulated(grid, "pipe")


def _html_paragraph(lines: list[str]) -> str:
    return "<p>" + "<br>".join(lines) + "</p>"


def _html_table(grid: Grid) -> str:
    """The cells are escaped already, so `tabulate` must leave them alone."""
    rule = "1px solid currentColor"
    table = _tabulated(grid, "unsafehtml")
    table = table.replace("<thead>", f'<thead style="border-bottom: {rule}">')
    table = table.replace("<td>", '<td style="text-align: left;">')
    table = table.replace("<th>", '<th style="text-align: left;">')
    if grid.footer_start is not None:
        # The header has a <tr> too.
        *above, footer = table.split("<tr>", grid.footer_start + 2)
        table = "<tr>".join(above) + f'<tr style="border-top: {rule}">' + footer
    style = f"border-collapse: collapse; border-top: {rule}; border-bottom: {rule}"
    return table.replace("<table>", f'<table cellpadding="4" style="{style}">')


def _latex_paragraph(lines: list[str]) -> str:
    return "\\smallskip\\noindent " + " \\\\\n".join(line for line in lines if line)


def _latex_table(grid: Grid) -> str:
    """With the rules of `booktabs`. The style of that name would escape the cells again."""
    table = _tabulated(grid, "latex_raw")
    for rule in (r"\toprule", r"\midrule", r"\bottomrule"):
        table = table.replace(r"\hline", rule, 1)
    if grid.footer_start is not None:
        lines = table.splitlines()
        first_row = lines.index(r"\midrule") + 1
        lines.insert(first_row + grid.footer_start, r"\midrule")
        table = "\n".join(lines)
    return table


TEXT = Format(
    escape=str,
    join_lines=_text_paragraph,
    write_table=_text_table,
    blanks=(" ", " "),
)
MARKDOWN = Format(
    escape=markup.escape_markdown,
    join_lines=_markdown_paragraph,
    write_table=_markdown_table,
    italic="*{}*",
    heading="**{}**",
)
HTML = Format(
    escape=markup.escape_html,
    join_lines=_html_paragraph,
    write_table=_html_table,
    italic="<i>{}</i>",
    heading="<h4>{}</h4>",
    blanks=(DIGIT_BLANK, POINT_BLANK),
)
LATEX = Format(
    escape=escape_latex,
    join_lines=_latex_paragraph,
    write_table=_latex_table,
    italic="\\textit{{{}}}",
    heading="\\subsubsection*{{{}}}",
    blanks=(DIGIT_BLANK, POINT_BLANK),
    paginate=fit_to_page,
)
