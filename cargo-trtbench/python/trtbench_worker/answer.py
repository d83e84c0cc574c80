"""The answers that the worker sends to the plugin."""
