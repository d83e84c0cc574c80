"""The errors that the worker reports to the plugin."""
