"""The claims of arXiv 2602.01103, tested on our runs."""
