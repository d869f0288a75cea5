"""A small differentiable spectrometer, and its track fit."""
