"""`jstl.fit` and its stages, the Model that it returns, and the scoring of that Model."""
