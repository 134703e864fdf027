"""The autoscaler beside its baselines, on simulated engines in virtual time."""
