"""The planner's KV cache against start-ups on real GPUs. docs/accuracy.md has the method."""
