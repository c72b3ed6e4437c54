"""A few jointly normal values of one row, each of which is exact, in a range, or missing.

These are terms with automatic derivatives. Longer vectors, across rows, are in `correlated`.
"""
