"""Reads the cluster, the pods and their logs into one `Observed`, and decides nothing."""
