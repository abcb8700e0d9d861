"""Minus twice the log prior odds of the parts that differential equations of every form have."""

STATE_COST = 5.0
"""Of one more state. A slow mode can follow almost any drift."""
