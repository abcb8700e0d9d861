"""The input of the next experiment: what a fitted model's posterior expects to learn most from."""
