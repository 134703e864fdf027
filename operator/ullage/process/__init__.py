"""What long-running commands share: logging, listening, resource limits and HTTP requests."""
