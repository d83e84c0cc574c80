"""Answers each request of the plugin."""
