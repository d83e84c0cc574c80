"""The requests that the plugin sends to the worker."""
