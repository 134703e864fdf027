"""GPUs: what common cards offer, and the pools that a set of nodes forms."""
