"""The replicas behind the gateway: which there are, their health, and the wait for room."""
