"""Paragraphs with emphasis, and what keeps users' text plain in each output format."""

import html
import re
from collections.abc import Iterable
from dataclasses import dataclass
from string import Formatter
from typing import NamedTuple

DIGIT_BLANK = "\u2007"  # the figure space, as wide as a digit
POINT_BLANK = "\u2008"  # the punctuation space, as wide as a decimal point

# These would start a tag, mathematics, a link or struck-out text. `p < .05` stays readable.
_MARKDOWN_NEEDS_ENTITY = re.compile(r"<(?! )|\$|(?<=\])[(\[]|~(?! )|(?<=\S)~")
_MARKDOWN_NEEDS_BACKSLASH = re.compile(r"[\\`*_|]")
_MARKDOWN_BLOCK_MARK = re.compile(r"^(\d+(?=[.)] ))?((?(1)[.)]|[-+#>=\[]))")


class Heading(str):
    """The title of a section or a table."""


class Span(NamedTuple):
    """A stretch of text in one style."""

    text: str
    is_italic: bool = False


@dataclass(frozen=True)
class Prose:
    """Text of which some is in italics."""

    spans: tuple[Span, ...]

    def __str__(self) -> str:
        return "".join(span.text for span in self.spans)


def as_prose(text: object) -> Prose:
    """Anything that is not yet prose becomes upright text."""
    return text if isinstance(text, Prose) else Prose((Span(str(text)),))


def italic(text: str) -> Prose:
    return Prose((Span(text, is_italic=True),))


def prose(template: str, *values: object) -> Prose:
    """Fill the `{}` of a template whose `*stars*` mean italics. The values are never markup."""
    spans: list[Span] = []
    remaining = iter(values)
    for literal, field, _, _ in Formatter().parse(template):
        for stars_before, text in enumerate(literal.split("*")):
            if text:
                spans.append(Span(text, is_italic=stars_before % 2 == 1))
        if field is not None:
            spans.extend(as_prose(next(remaining)).spans)
    return Prose(tuple(spans))


def joined(parts: Iterable[str | Prose], separator: str = " ") -> Prose:
    """Like `str.join`, but it keeps italics and skips empty parts."""
    kept = [part for part in parts if str(part)]
    template = separator.join(["{}"] * len(kept))
    return prose(template, *kept)


def capital(text: str) -> str:
    """With a capital first letter. Unlike `str.capitalize`, it leaves the rest alone."""
    return text[:1].upper() + text[1:]


def escape_html(text: str) -> str:
    return html.escape(text, quote=False)


def escape_markdown(text: str) -> str:
    """It writes HTML entities for the characters that only some dialects let a backslash escape."""
    text = text.replace("&", "&amp;")
    text = _MARKDOWN_NEEDS_ENTITY.sub(lambda match: _entity(match[0]), text)
    return _MARKDOWN_NEEDS_BACKSLASH.sub(r"\\\g<0>", text)


def guard_markdown_line(line: str) -> str:
    """Keep a line from starting a list, a heading, a quotation, a definition or code."""

    def escaped(match: re.Match[str]) -> str:
        list_number, mark = match.groups(default="")
        return list_number + _entity(mark)

    return _MARKDOWN_BLOCK_MARK.sub(escaped, line.strip())


def _entity(character: str) -> str:
    return "&lt;" if character == "<" else f"&#{ord(character)};"
