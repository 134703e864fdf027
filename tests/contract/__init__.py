"""What Ullage relies on in vLLM, checked on the simulated engine and on the real one."""
