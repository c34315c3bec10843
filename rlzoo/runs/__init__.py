"""Run folders, and other trainers' logs."""
