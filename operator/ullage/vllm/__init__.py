"""What Ullage knows about vLLM: its versions, flags and metrics."""
