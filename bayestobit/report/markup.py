"""Paragraphs with emphasis, and what keeps users' text plain in each output format."""

import html
import re
from collections.abc import Iterable
from dataclasses import dataclass
from string import Formatter


class Heading(str):
    """The title of a section or a table."""


@dataclass(frozen=True)
class Prose:
    """Runs of text, each with whether it is in italics."""

    runs: tuple[tuple[str, bool], ...]

    @classmethod
    def of(cls, text: object) -> "Prose":
        return text if isinstance(text, Prose) else cls(((str(text), False),))

    def __str__(self) -> str:
        return "".join(text for text, _ in self.runs)


def prose(template: str, *values: object) -> Prose:
    """Fill the `{}` of a template whose `*stars*` mean italics. The values are never markup."""
    runs, remaining = list[tuple[str, bool]](), iter(values)
    for literal, field, *_ in Formatter().parse(template):
        runs += [(part, bool(i % 2)) for i, part in enumerate(literal.split("*")) if part]
        if field is not None:
            runs += Prose.of(next(remaining)).runs
    return Prose(tuple(runs))


def joined(parts: Iterable[str | Prose], separator: str = " ") -> Prose:
    kept = [part for part in parts if str(part)]
    return prose(separator.join(["{}"] * len(kept)), *kept)


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def escape_html(text: str) -> str:
    return html.escape(text, quote=False)


def escape_markdown(text: str) -> str:
    """Entities serve where dialects disagree about a backslash. `p < .05` stays readable."""
    text = text.replace("&", "&amp;")
    text = re.sub(r"<(?! )|\$|(?<=\])[(\[]|~(?! )|(?<=\S)~", lambda m: _entity(m[0]), text)
    return re.sub(r"[\\`*_|]", r"\\\g<0>", text)


def guard_markdown_line(line: str) -> str:
    """Keep a line from starting a list, a heading, a quotation, a definition or code."""
    return re.sub(
        r"^(\d+(?=[.)] ))?((?(1)[.)]|[-+#>=\[]))",
        lambda m: (m[1] or "") + _entity(m[2]),
        line.strip(),
    )


def _entity(character: str) -> str:
    return "&lt;" if character == "<" else f"&#{ord(character)};"
