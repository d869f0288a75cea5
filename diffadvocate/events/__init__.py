"""The passes over a problem's events: the survey, the split, the chunks and their sums."""
