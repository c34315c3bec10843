"""Objectives: tensors in, tensors out."""
