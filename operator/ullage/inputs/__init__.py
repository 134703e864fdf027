"""What users give to commands: manifests, traces, price lists, logs and the options."""
