"""The likelihood of normal vectors whose entries are each seen, censored or missing.

It is the density of the seen entries, times the probability of the censored ones' box given them.
A missing entry is simply left out of its vector.
"""
