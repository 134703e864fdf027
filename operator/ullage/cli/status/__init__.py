"""`ullage status`: live deployments, explained."""
