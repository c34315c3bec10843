"""The one training loop and the protocols that it drives."""
