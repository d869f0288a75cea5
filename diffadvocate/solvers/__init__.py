"""Numerical solvers that know nothing of physics."""
