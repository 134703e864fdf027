"""Real vLLM with a tiny cache, under the same load with and without the gateway."""
