"""Expressions over columns: parsed by a grammar, and never executed as Python."""
