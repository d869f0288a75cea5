"""Find, and bound, the bias that can hide behind an analysis's cross-checks."""
