"""Why an engine died, from its log, and what to change. No I/O."""
