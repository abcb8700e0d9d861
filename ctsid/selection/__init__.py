"""The one place where models are compared. It knows no kind of model."""
