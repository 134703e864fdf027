"""Sizes and scales vLLM on Kubernetes from one memory budget."""
