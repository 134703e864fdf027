"""From the spec to replica groups: the model, its GPUs, its plan and remedies. See `stage`."""
