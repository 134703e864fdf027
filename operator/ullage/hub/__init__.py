"""Reads a model's facts from the Hugging Face hub or from a folder."""
