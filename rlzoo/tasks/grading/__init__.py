"""Whether an answer is right. It knows nothing of tasks."""
