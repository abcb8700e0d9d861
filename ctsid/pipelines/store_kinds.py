"""The kinds of store that hold other runs, and their folders for those."""

CAMPAIGN, CELLS = "campaign", "cells"
REFIT, FITS = "refit", "fits"
