"""Plots, and tables for papers."""
