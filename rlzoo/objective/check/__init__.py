"""The conformance rules behind `rlzoo check`."""
