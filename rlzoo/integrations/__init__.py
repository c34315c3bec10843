"""The zoo and its measurements inside other trainers."""
