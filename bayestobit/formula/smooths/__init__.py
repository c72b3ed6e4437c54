"""The smooths that `s()` makes. Each is a basis with a penalty, as in mgcv (Wood, 2017).

To add one, subclass `Basis` in a file of its own, and give it a line in `table.BASES`.
"""
