"""Linear programs over a lattice, by Mehrotra's interior-point method."""
