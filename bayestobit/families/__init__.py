"""Likelihoods, expected values, simulation and PyMC declarations."""
