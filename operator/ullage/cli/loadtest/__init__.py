"""`ullage loadtest`: a ramp of users against a URL or a deployment."""
