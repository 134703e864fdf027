"""Predicted against real KV cache. docs/benchmarks/accuracy.md has the method."""
