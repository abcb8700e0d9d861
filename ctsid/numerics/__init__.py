"""Numerical methods that know no model: priors, SMC, smoothing, error figures and residual tests."""
