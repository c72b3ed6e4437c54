"""The marginal likelihood: that of the parameters, with all blocks' coefficients integrated out."""
