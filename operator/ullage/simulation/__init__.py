"""Traces replayed in virtual time, on the admission and scaling code that production runs."""
