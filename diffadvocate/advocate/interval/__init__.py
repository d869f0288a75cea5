"""The interval to quote: from noisy checks and a finite simulation to a confidence level."""
