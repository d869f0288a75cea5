"""Processes that share one job."""
