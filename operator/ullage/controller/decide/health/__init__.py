"""What the pods show: failures, readiness, the real cache and the reserve. See `stage`."""
