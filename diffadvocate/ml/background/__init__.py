"""Estimates of a background from data."""
