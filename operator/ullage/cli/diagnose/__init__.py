"""`ullage diagnose`: why an engine died, from its log."""
