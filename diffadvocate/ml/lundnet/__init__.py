"""LundNet, a graph network on the Lund trees of jets."""
