"""`ullage loadtest` beside guidellm, on real vLLM."""
