"""The memory budget: GPU memory = weights + KV cache + runtime + reserve."""
