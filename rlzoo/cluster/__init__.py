"""vLLM and Megatron, placed by Ray. docs/cluster.md explains how the parts fit."""
