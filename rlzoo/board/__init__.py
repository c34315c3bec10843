"""One table with a row for each run. Ranks, advice, plots and pages are queries on it."""
