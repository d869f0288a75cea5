"""The kinds of mismodelling. They are siblings, which follow `protocol`."""
