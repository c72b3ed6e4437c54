"""Which tilde divides a formula."""

import pytest

from bayestobit.formula.parsing import parse, sides


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y ~ x", ("y", "x")),
        ("x + z", ("", "x + z")),
        (" ~ x", ("", "x")),
        ("~ wage.isna() ~ z", ("~ wage.isna()", "z")),
        ("`a~b` ~ x", ("`a~b`", "x")),
        ("I(~(x > 2))", ("", "I(~(x > 2))")),
        ("~ {~(x > 2)}", ("", "{~(x > 2)}")),
    ],
)
def test_sides(text, expected):
    assert sides(text) == expected


def test_a_stray_bracket_on_the_left_is_named():
    with pytest.raises(ValueError, match=r"unmatched '\)'"):
        parse("log(y)) ~ x", ["x", "y"])
