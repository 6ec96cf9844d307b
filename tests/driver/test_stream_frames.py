"""Frames arrive once, whole and in order, whatever a login script prints and wherever a connection is cut."""

import contextlib
import itertools
import random
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scalemark.protocol.frames import MAX_FRAME_BYTES, Broken, Decoder, Frame, Stream, encode
from scalemark.protocol.mirror import Share

MARKER = bytes(range(100, 116))
# Output may hold most of a marker, or another connection's whole frame.
JUNK = st.lists(
    st.binary(max_size=40) | st.sampled_from([MARKER[:-1] + b"\n", MARKER[:5], encode(bytes(16), Frame({}))]),
    max_size=3,
).map(b"".join)
FRAMES = st.builds(
    Frame,
    st.fixed_dictionaries({"kind": st.just("file"), "name": st.text(max_size=8)}),
    st.binary(max_size=60) | st.just(encode(MARKER, Frame({"kind": "quit"}))),
    st.integers(0, 2**40),
    st.integers(0, 2**40),
)


@settings(max_examples=25)
@given(st.lists(st.tuples(JUNK, FRAMES), max_size=4), st.integers(1, 90))
def test_junk_between_frames_is_skipped_however_the_bytes_are_split(parts, size):
    data, decoder = b"".join(junk + encode(MARKER, frame) for junk, frame in parts), Decoder(MARKER)
    found = [frame for start in range(0, len(data), size) for frame in decoder.feed(data[start : start + size])]
    assert found == [frame for _, frame in parts]


def test_a_frame_that_is_cut_changed_or_interrupted_anywhere_is_never_delivered():
    whole = encode(MARKER, Frame({"kind": "file", "name": "rank-0.json"}, b'{"seconds": 1.25}', 7, 3))
    for at in range(1, len(whole)):
        head, tail = whole[:at], whole[at:]
        for data in (head, head + bytes([tail[0] ^ 1]) + tail[1:], head + b"You have mail.\n" + tail):
            with contextlib.suppress(Broken):
                assert list(Decoder(MARKER).feed(data)) == []


def test_an_oversized_frame_is_refused_from_its_header():
    with pytest.raises(Broken):
        list(Decoder(MARKER).feed(encode(MARKER, Frame({}, bytes(MAX_FRAME_BYTES)))[:64]))


def relay(source, sink, spoil):
    """Passes on what one end has to write. Returns the numbered frames that the other end accepts."""
    near, far = socket.socketpair()
    with near, far, contextlib.suppress(BlockingIOError):
        far.setblocking(False)
        near.setblocking(False)
        source.write(near.fileno())
        if data := spoil(far.recv(2**20)):
            near.sendall(data)
            yield from (frame for frame in sink.read(far.fileno()) if frame.number)


@pytest.mark.parametrize("seed", range(10))
def test_every_message_arrives_once_and_in_order_across_cuts_and_garbling(seed):
    chance, ends = random.Random(seed), (Stream(MARKER), Stream(MARKER))
    sent, received = ([], []), ([], [])

    def spoil(data):
        at = chance.randrange(len(data))
        return chance.choice([data[:at], data[:at] + b"Welcome\n" + data[at:]])

    for last in [False] * 15 + [True]:
        for end, payloads in zip(ends, sent, strict=True):
            end.reconnect()
            for step in chance.sample(["resume", "send", "send"], 3):
                if step == "resume":
                    end.resume()
                else:
                    payloads.append(chance.randbytes(chance.randrange(200)))
                    end.send({"kind": "file"}, payloads[-1])
        for source, sink in itertools.permutations(range(2)):
            with contextlib.suppress(Broken):
                for frame in relay(ends[source], ends[sink], bytes if last else spoil):
                    received[source].append(frame.data)
    assert received == sent


def test_a_sender_waits_for_acknowledgements_and_a_new_connection_starts_in_silence():
    sender, receiver = Stream(MARKER), Stream(MARKER)
    sender.resume()
    for _ in range(100):
        if sender.has_room:
            sender.send({"kind": "file"}, bytes(2**16))
    assert not sender.has_room
    near, far = socket.socketpair()
    with near, far:
        near.setblocking(False)
        frames = []
        while len(frames) < 8:  # as when a message is malformed, the reader stops before it has acknowledged them
            sender.write(near.fileno())
            frames += itertools.islice(receiver.read(far.fileno()), 1)
    receiver.reconnect()
    near, far = socket.socketpair()
    with near, far:
        near.sendall(b"Welcome\n")
        assert not list(receiver.read(far.fileno())) and not receiver.has_output
    receiver.send_once({"kind": "beat"})
    assert not list(relay(receiver, sender, bytes)) and sender.has_room


@given(
    st.lists(
        st.sampled_from(["..", ".", "", "scratch", "output", "part-0", "rank-2.log", "rank-2.json\n", "launcher.log"]),
        min_size=1,
        max_size=4,
    ).map("/".join)
)
def test_a_node_may_name_only_its_own_files(name):
    own = {"rank-2.log", "part-0/rank-2.log", "launcher.log"}
    assert Share([2], {"": [2], "part-0/": [2]}, "out.csv").allows(name) == (name in own)
