"""C++ source of the compiled path for small Qwen3-MoE models."""
