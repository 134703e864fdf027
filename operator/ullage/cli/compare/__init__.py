"""`ullage compare`: seats and the price of a seat over GPUs, counts and context lengths."""
