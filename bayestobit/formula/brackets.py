"""Reading a formula's text with regard to its brackets and quotes."""

import re
from collections.abc import Iterator

from bayestobit.formula.expressions import QUOTED


def _unquoted_characters(text: str) -> Iterator[tuple[int, str, int]]:
    """The position of each character, the character, and the depth of brackets after it.

    Whatever stands in quotes or backticks reads as underscores.
    """
    masked = QUOTED.sub(lambda match: "_" * len(match[0]), text)
    depth = 0
    for position, character in enumerate(masked):
        if character in "([{":
            depth += 1
        elif character in ")]}":
            depth -= 1
        yield position, character, depth


def split_outside(text: str, marks: str) -> list[str]:
    """Split `text` at the `marks` that stand outside all brackets and quotes."""
    pieces = []
    start = 0
    for position, character, depth in _unquoted_characters(text):
        if character in marks and depth == 0:
            pieces.append(text[start:position].strip())
            start = position + 1
    return [*pieces, text[start:].strip()]


def inside_parentheses(text: str, function: str = "") -> str | None:
    """What stands in the parentheses, if `text` is the name `function` and one pair of them."""
    match = re.fullmatch(rf"{function}\s*\((.*)\)", text, re.S)
    if match is None:
        return None
    closes_early = any(depth < 0 for _, _, depth in _unquoted_characters(match[1]))
    return None if closes_early else match[1]
