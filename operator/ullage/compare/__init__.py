"""The logic of `ullage compare`: which GPUs to compare, and at what prices."""
