"""The search for a cheap certificate. A mistake here can loosen a limit, but cannot break it."""
