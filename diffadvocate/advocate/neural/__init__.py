"""The neural advocate: a network shapes w, and a linear program scales it."""
