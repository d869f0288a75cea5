"""The parametric advocate: a few parameters, fitted to what was measured."""
