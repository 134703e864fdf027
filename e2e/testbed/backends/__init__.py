"""The kinds of cluster behind the one `Cluster` interface."""
