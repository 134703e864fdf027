"""The gateway's admission beside its baselines, on simulated engines in virtual time."""
