"""The advocates, which search for the worst mismodelling that passes the checks."""
