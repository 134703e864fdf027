"""The operator with a thousand LLMDeployments, on a real API server."""
