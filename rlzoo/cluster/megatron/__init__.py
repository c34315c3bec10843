"""The Megatron learner."""
