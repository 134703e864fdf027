"""Real Kubernetes for tests and the demo: an API server alone, or a whole cluster."""
