"""A sampler and a learner in plain PyTorch, for a CPU or one GPU."""
