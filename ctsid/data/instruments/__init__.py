"""Instruments' own formats, whose channels come with a time base and a unit."""
