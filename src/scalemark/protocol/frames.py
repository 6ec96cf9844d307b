"""Messages between the driver and a node's keeper. They arrive once and in order, across dropped connections."""

from __future__ import annotations

import contextlib
import json
import os
import struct
import zlib
from collections import deque
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypedDict

MARKER_BYTES = 16  # random, and at the start of every frame, so that a login script's output is skipped
MAX_FRAME_BYTES = 2**20
_WINDOW_BYTES = 2**21  # sent and not yet acknowledged
_FIELDS, _CHECKSUM = struct.Struct(">QQII"), struct.Struct(">I")  # number, acknowledged, and the two lengths
_HEADER_BYTES = MARKER_BYTES + _CHECKSUM.size + _FIELDS.size
_SKIPPED_BYTES = 1000


class Message(TypedDict, total=False):
    """A node sends `empty` for the zipapp, and then `hello`. The driver sends nothing else before that.

    A launch is `open`, its files, `start`, perhaps `stop`, and from the node its files and then `closed`."""

    kind: Literal["empty", "hello", "beat", "open", "file", "start", "stop", "closed", "quit"]
    launch: int  # 0 for a file that is carried for all of them
    folder: str  # hello: the keeper's
    boot_id: str | None  # hello
    pace: float  # the driver's beat: the least seconds between updates of a launch's files
    name: str  # file: within the launch's folder
    offset: int  # file: of this piece
    last: bool  # file: this piece completes it
    status: int  # closed: not 0 if an agent broke
    problem: str | None  # closed: why the keeper could not go on


class Frame(NamedTuple):
    message: Message
    data: bytes = b""
    number: int = 0  # from 1. A frame with 0 is not sent again.
    acknowledged: int = 0  # the last number that its sender had received


class Broken(OSError):
    """The connection ended, or garbled a frame. A new one loses nothing."""


def encode(marker: bytes, frame: Frame) -> bytes:
    text = json.dumps(frame.message).encode()
    body = _FIELDS.pack(frame.number, frame.acknowledged, len(text), len(frame.data)) + text + frame.data
    return marker + _CHECKSUM.pack(zlib.crc32(body)) + body


class Decoder:
    def __init__(self, marker: bytes) -> None:
        self._marker, self._buffer, self._skipped = marker, bytearray(), b""

    @property
    def other_output(self) -> bytes:
        """The end of what was not in a frame."""
        return self._skipped + (b"" if self._buffer.startswith(self._marker) else bytes(self._buffer))

    def feed(self, data: bytes) -> Iterator[Frame]:
        buffer = self._buffer
        buffer += data
        while True:
            found = buffer.find(self._marker)
            if skip := found if found >= 0 else max(0, len(buffer) - MARKER_BYTES):
                self._skipped = (self._skipped + buffer[:skip])[-_SKIPPED_BYTES:]
                del buffer[:skip]
            if len(buffer) < _HEADER_BYTES:
                return
            number, acknowledged, text_bytes, data_bytes = _FIELDS.unpack_from(buffer, _HEADER_BYTES - _FIELDS.size)
            if text_bytes + data_bytes > MAX_FRAME_BYTES:
                raise Broken("a frame is too long")
            middle, end = _HEADER_BYTES + text_bytes, _HEADER_BYTES + text_bytes + data_bytes
            if len(buffer) < end:
                return
            whole = bytes(buffer[:end])
            del buffer[:end]
            if _CHECKSUM.unpack_from(whole, MARKER_BYTES)[0] != zlib.crc32(whole[_HEADER_BYTES - _FIELDS.size :]):
                raise Broken("other output garbled a frame")
            yield Frame(json.loads(whole[_HEADER_BYTES:middle]), whole[middle:], number, acknowledged)


class Stream:
    """One end. It keeps each frame until the other end acknowledges it, and never blocks."""

    def __init__(self, marker: bytes) -> None:
        self._marker = marker
        self.restart()
        self.reconnect()

    def restart(self) -> None:
        """For a new peer."""
        self._sent = self._received = self._kept_bytes = 0
        self._kept: deque[tuple[int, bytes]] = deque()

    def reconnect(self) -> None:
        """For a new connection. Numbered frames wait for resume()."""
        self.decoder, self._resumed = Decoder(self._marker), False
        self._owed_bytes = 0  # reset, or an acknowledgement could be sent in place of the zipapp
        self._outgoing: deque[memoryview] = deque()

    def resume(self) -> None:
        self._outgoing.extend(memoryview(frame) for _, frame in self._kept)
        self._resumed = True

    @property
    def has_room(self) -> bool:
        return self._resumed and self._kept_bytes < _WINDOW_BYTES

    @property
    def has_output(self) -> bool:
        return bool(self._outgoing)

    def send(self, message: Message, data: bytes = b"") -> None:
        self._sent += 1
        frame = encode(self._marker, Frame(message, data, self._sent, self._received))
        self._kept.append((self._sent, frame))
        self._kept_bytes += len(frame)
        if self._resumed:
            self.send_raw(frame)

    def send_once(self, message: Message) -> None:
        self._owed_bytes = 0
        self.send_raw(encode(self._marker, Frame(message, acknowledged=self._received)))

    def send_raw(self, data: bytes) -> None:
        self._outgoing.append(memoryview(data))

    def write(self, descriptor: int) -> int:
        """Returns how many bytes the connection took."""
        total = 0
        with contextlib.suppress(BlockingIOError):
            while self._outgoing:
                written = os.write(descriptor, self._outgoing[0])
                total += written
                if rest := self._outgoing.popleft()[written:]:
                    self._outgoing.appendleft(rest)
        return total

    def read(self, descriptor: int) -> Iterator[Frame]:
        try:
            data = os.read(descriptor, MAX_FRAME_BYTES)
        except BlockingIOError:
            return
        if not data:
            raise Broken("the connection closed")
        for frame in self.decoder.feed(data):
            while self._kept and self._kept[0][0] <= frame.acknowledged:
                self._kept_bytes -= len(self._kept.popleft()[1])
            if frame.number > self._received + 1:
                raise Broken("other output hid a frame")
            if frame.number:
                self._owed_bytes += _HEADER_BYTES + len(frame.data)
            if frame.number == 0 or frame.number > self._received:
                self._received = max(self._received, frame.number)
                yield frame
        if self._owed_bytes > _WINDOW_BYTES / 8:
            self.send_once(Message(kind="beat"))
