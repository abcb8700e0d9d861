"""One term algebra for ODE and NARMAX models: expressions, their text and candidate libraries."""
