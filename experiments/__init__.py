"""The scripts behind the published findings. They run in a checkout, and are not installed."""
