"""What all models share: their inputs, their standardisation and `fit`."""
