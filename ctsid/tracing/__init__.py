"""Ordinary Python, run once to write a compiled function."""
