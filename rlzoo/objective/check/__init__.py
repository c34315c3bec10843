"""Conformance rules and the bias audit behind `rlzoo check`."""
