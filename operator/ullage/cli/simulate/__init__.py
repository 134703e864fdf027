"""`ullage simulate`: a trace replayed against a deployment."""
