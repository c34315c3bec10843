"""Suites, and running them."""
