"""Autoencoders, which score how unusual an event is."""
