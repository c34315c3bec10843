"""Settings and suites: plain data, with no torch."""
