"""The worker's end of its connection to the plugin, which carries one JSON message a line."""

import json
import os
import queue
import signal
import socket
import sys
import threading
from collections.abc import Callable

from .answer import Answer, Hello
from .errors import to_failure
from .request import Request, parse

PROTOCOL = 1
STDIN = 0


class Channel:
    """The socket that the worker gets as its standard input.

    The standard output cannot carry the answers, because libraries and users' code print to it.
    """

    def __init__(self) -> None:
        self.socket = socket.socket(fileno=os.dup(STDIN))
        # Code that reads the standard input must not swallow a request.
        os.dup2(os.open(os.devnull, os.O_RDONLY), STDIN)
        self.lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        python_version = sys.version.split()[0]
        self.send(Hello(protocol=PROTOCOL, version=python_version, backends=[], options=None))
        # A separate thread notices a killed plugin even in the middle of a long request.
        threading.Thread(target=self.read_lines, daemon=True).start()

    def read_lines(self) -> None:
        """Queues each line. When the socket closes, it kills the worker and its children."""
        try:
            for line in self.socket.makefile("rb"):
                self.lines.put(line)
        finally:
            os.killpg(0, signal.SIGKILL)

    def send(self, message: object) -> None:
        self.socket.sendall(json.dumps(message).encode() + b"\n")

    def serve(self, answer: Callable[[Request], Answer]) -> None:
        """Replies to each request with its answer or its error. It never returns."""
        while True:
            message = json.loads(self.lines.get())
            try:
                request = parse(message)
                self.send({"done": answer(request)})
            except (Exception, SystemExit) as error:  # noqa: BLE001
                self.send({"failed": to_failure(error)})
