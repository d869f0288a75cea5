"""Helpers that every layer needs, and that know nothing of physics."""
