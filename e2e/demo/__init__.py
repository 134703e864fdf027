"""`make demo`: Ullage from installation to a refusal, on a real cluster."""
