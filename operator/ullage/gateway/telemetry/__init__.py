"""What the gateway shows at /metrics and /report. None of it holds a prompt or a key."""
