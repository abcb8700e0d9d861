"""A state space compiled for batches of parameters: its solvers, its filter and its likelihood."""
