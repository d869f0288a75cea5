"""Measurements that are ready to use, each in a file of its own."""
