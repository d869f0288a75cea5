"""Which check to do next, and how the limit depends on what was assumed."""
