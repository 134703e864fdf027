"""Sends a request upstream and relays the response. Start at `relay`."""
