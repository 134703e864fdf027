"""How the groups run: their replica count, their rollout and their gateway. See `stage`."""
