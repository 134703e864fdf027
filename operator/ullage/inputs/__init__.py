"""Readers of the files that users give to commands: manifests, traces and price lists."""
