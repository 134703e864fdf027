"""The check of an option that takes a URL."""

from ullage.process.urls import is_http_url

__all__ = ["is_http_url"]
