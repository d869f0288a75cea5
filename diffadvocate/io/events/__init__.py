"""Event files: finding them, reading them a slice at a time, and writing them."""
