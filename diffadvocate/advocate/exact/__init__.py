"""The exact advocate: linear programs over the values of w on nested grids."""
