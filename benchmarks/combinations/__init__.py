"""Every pair of features, in every model that takes both."""
