"""Samplers and learners."""
