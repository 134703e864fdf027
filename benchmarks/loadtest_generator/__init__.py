"""`ullage loadtest` at 500 users, against a server whose pace is known."""
