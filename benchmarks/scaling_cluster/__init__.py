"""The autoscaler on a real cluster: how fast it reacts, and how far its simulation is off."""
