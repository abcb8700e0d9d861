"""Linear blocks with static nonlinearities, as state spaces."""
