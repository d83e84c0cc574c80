"""A benchmark job, as the plugin sends it."""
