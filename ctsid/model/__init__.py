"""The state-space model with its named parameters, and its builders: equations and model files."""
