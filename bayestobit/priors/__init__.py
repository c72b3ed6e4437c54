"""Default priors and users' priors."""
