"""`ullage loadtest`: its options and terminal output. `ullage.loadtest` runs the test."""
