"""Polynomial NARMAX models, for the default search."""
