"""From stored series to scores, intervals and ranks. Nothing here imports torch."""
