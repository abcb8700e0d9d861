"""Linear models in modal form, fitted by variable projection."""
