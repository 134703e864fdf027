"""A whole Kubernetes node in private Linux namespaces, which leaves the host as it was."""
