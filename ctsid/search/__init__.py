"""The default method's choice of terms, noise model and order."""
