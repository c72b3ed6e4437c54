"""Independence Metropolis-Hastings (Tierney, 1994), for posteriors with a marginal density.

`sampler` runs and judges the chains, and knows no model. It takes its proposals from `plans`,
which learns them by `adaptation` and `tempering`, and it looks for missed mass with `probes`.
`posterior` and `adjusted` set a model up for it.
"""
