"""Differential equations in the outputs' own derivatives, and model files."""
