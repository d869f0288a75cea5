"""A result as nuisance parameters of the likelihoods that analyses fit."""
