"""The posterior and maximum-likelihood results."""
