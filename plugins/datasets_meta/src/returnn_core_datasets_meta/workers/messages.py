"""What passes between a parent and its worker. The parent sends a `Call` and waits for the `Reply`."""

import pickle
import signal
import socket
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

# Terminals and schedulers send these to the whole process group. The parent decides what becomes of the run.
GROUP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)

_HEADER = struct.Struct("<Q")


class Kept(NamedTuple):
    """Stands for an object in the worker."""

    number: int


class Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keep_as: int | None  # The result stays in the worker, under this number.
    forget: list[int]


class Failure(NamedTuple):
    user_error: type[Exception] | None
    text: str  # The message of a user's error, else the traceback.


class Reply(NamedTuple):
    result: Any
    failure: Failure | None
    log: list[tuple[int, str]]


class InputRequest:
    """Sent in the middle of a call. The parent answers with a message of its own."""


class Channel:
    """Not multiprocessing's Connection, which copies a large message several times and cannot be woken."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection

    def send(self, message: Any) -> None:
        content = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self._socket.sendall(_HEADER.pack(len(content)))
        self._socket.sendall(content)

    def receive(self) -> Any:
        (size,) = _HEADER.unpack(self._read(_HEADER.size))
        return pickle.loads(self._read(size))

    def _read(self, size: int) -> bytearray:
        content = bytearray(size)
        rest = memoryview(content)
        while rest:
            count = self._socket.recv_into(rest)
            if not count:
                raise ConnectionResetError("The other process has hung up.")
            rest = rest[count:]
        return content
