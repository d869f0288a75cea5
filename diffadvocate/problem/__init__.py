"""Channels, measurements and mismodellings: what every advocate is given."""
