"""What a model's config and file listing say about its memory. No I/O."""
