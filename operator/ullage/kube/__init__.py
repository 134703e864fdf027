"""The one way to the Kubernetes API. Objects are plain dictionaries."""
