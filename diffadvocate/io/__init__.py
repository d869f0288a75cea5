"""Analysis files, expressions, event files and saved results."""
