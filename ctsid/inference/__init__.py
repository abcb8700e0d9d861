"""A family set against data: likelihoods, fits and posteriors."""
