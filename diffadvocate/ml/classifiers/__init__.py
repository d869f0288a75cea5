"""Classifiers, plain and decorrelated, and their figures of merit."""
