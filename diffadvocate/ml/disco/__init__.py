"""Distance correlation, and a test of independence that rests on it."""
