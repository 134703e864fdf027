"""The node agent: what the GPUs of one machine really hold, read through NVML.

`server` serves the last report of `sampler`, which runs `nvml` in a child process.
"""
