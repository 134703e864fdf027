"""Reads a request's JSON, checks it against the limits and sizes it. Start at `inspection`."""
