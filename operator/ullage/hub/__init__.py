"""Reads a model's facts (dimensions, weight sizes) from the Hugging Face hub or a folder."""
