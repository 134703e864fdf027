"""What the pods show: readiness, the gateway, the real cache and the reserve. See `stage`."""
