"""From series to scores, intervals and ranks, for our runs and other trainers' logs. No torch."""
