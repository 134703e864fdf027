"""What the long-running commands share: their log, port and limits, and others' pages."""
