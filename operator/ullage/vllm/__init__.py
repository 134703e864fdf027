"""What Ullage knows about vLLM: its versions, command line, memory rules and metrics."""
