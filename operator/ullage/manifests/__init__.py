"""Kubernetes objects as plain dictionaries, from a declaration and its plan."""
