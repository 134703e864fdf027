"""The node agent: what the GPUs of one machine really hold, read through NVML."""
