"""The checks of `rlzoo preflight`."""
