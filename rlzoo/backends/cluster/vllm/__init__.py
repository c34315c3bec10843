"""The vLLM sampler."""
