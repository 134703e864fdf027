"""A stand-in for the Hugging Face hub. All of it is in `server`, to fit a ConfigMap."""
