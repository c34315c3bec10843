"""Environments, problem files and the grader."""
