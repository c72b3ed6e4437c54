"""Escaping, so that any text compiles as LaTeX without further packages."""

import re
import unicodedata
from functools import cache

from bayestobit.report.markup import DIGIT_BLANK, POINT_BLANK

_MATHEMATICS = {
    "≥": r"\geq",
    "≤": r"\leq",
    "≠": r"\neq",
    "≈": r"\approx",
    "±": r"\pm",
    "×": r"\times",
    "÷": r"\div",
    "−": "-",
    "∞": r"\infty",
    "→": r"\rightarrow",
    "←": r"\leftarrow",
    "∈": r"\in",
    "·": r"\cdot",
    "√": r"\surd",
    "∑": r"\Sigma",
    "′": "'",
    "µ": r"\mu",
}
_GREEK_CAPITALS = "ΓΔΘΛΞΠΣΥΦΨΩ"  # the others look like Latin letters, and have no command
_KNOWN_TO_PDFLATEX = "ßæÆøØœŒłŁı¡¿£€§°©®–—‘’“”…\xa0"
_KNOWN_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"
_END_OF_LATIN_EXTENDED_A = "\u0180"

_HYPHEN_BEFORE_HYPHEN = re.compile(r"-(?=-)")  # LaTeX would join the two into a dash
_MINUS_SIGN = re.compile(r"(?:(?<![\w}-])|(?<=\{\[\}))-(?=\.?\d)")
_NON_ASCII = re.compile(r"[^\x00-\x7f]")


@cache
def _translation_table() -> dict[int, str]:
    from tabulate import LATEX_ESCAPE_RULES

    further_rules = {
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        # After a line break, a bare [ or * would be read as its argument.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        DIGIT_BLANK: r"\phantom{0}",
        POINT_BLANK: r"\phantom{.}",
    }
    return str.maketrans(LATEX_ESCAPE_RULES | further_rules)


def _greek_command(character: str) -> str | None:
    """LaTeX's command for a Greek letter, if it has one."""
    name = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(character, ""))
    if not name:
        return None
    letter = name[2].lower().replace("lamda", "lambda")
    if character in _GREEK_CAPITALS:
        return "\\" + letter.title()
    if "α" <= character <= "ω" and letter != "omicron":
        return "\\" + letter
    return None


def _is_known_to_pdflatex(character: str) -> bool:
    base, *accents = list(unicodedata.normalize("NFD", character))
    is_accented_latin = base.isascii() and len(accents) == 1 and accents[0] in _KNOWN_ACCENTS
    if is_accented_latin and character < _END_OF_LATIN_EXTENDED_A:
        return True
    return character in _KNOWN_TO_PDFLATEX


def escape_non_ascii(character: str) -> str:
    """pdflatex stops at a character that it does not know, so it shows its code point instead."""
    command = _MATHEMATICS.get(character) or _greek_command(character)
    if command:
        return rf"\ensuremath{{{command}}}"
    script = re.fullmatch(r"<(super|sub)> (003\d)", unicodedata.decomposition(character))
    if script:
        digit = chr(int(script[2], 16))
        return rf"\text{script[1]}script{{{digit}}}"
    if _is_known_to_pdflatex(character):
        return character
    # Only the engines that read Unicode, XeLaTeX and LuaLaTeX, define \Umathcode.
    return rf"\ifdefined\Umathcode{{}}{character}\else{{[}}U+{ord(character):04X}{{]}}\fi{{}}"


def escape_latex(text: str) -> str:
    text = unicodedata.normalize("NFC", text).translate(_translation_table())
    text = _HYPHEN_BEFORE_HYPHEN.sub("-{}", text)
    text = _MINUS_SIGN.sub(r"\\ensuremath{-}", text)
    return _NON_ASCII.sub(lambda match: escape_non_ascii(match[0]), text)
