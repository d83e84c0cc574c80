"""Starts the worker, which answers the plugin's requests until the channel closes."""

from .channel import Channel
from .worker import Worker

Channel().serve(Worker().answer)
