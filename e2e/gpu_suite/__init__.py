"""Holds a plan against what vLLM and NVML report on real GPUs. See docs/guides/gpu-suite.md."""
