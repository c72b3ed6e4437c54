"""Covariances of the errors, which tie rows or outcomes together in independent units."""
