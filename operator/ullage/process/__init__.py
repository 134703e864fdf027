"""What the long-running commands share: their log, their port, and reading others' pages."""
