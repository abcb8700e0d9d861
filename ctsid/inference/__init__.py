"""A family set against data: likelihoods, fits, posteriors, and the fitted model on new records."""
