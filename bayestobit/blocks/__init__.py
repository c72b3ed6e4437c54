"""Equations, and the blocks of normal coefficients that random terms and shrinkage add."""
