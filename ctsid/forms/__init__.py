"""Models with hidden states, linear or in blocks, and their contest with the equation."""
