"""A fitted model in, numbers out: simulations, bands and linear models."""
