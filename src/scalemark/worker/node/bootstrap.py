"""The first code on a node that is reached by a stream. It hands the connection to the keeper, or starts one.

It travels as source, before the zipapp. Any Python can parse it, so that an old one gives a clear error."""

import os
import shutil
import signal
import socket
import sys
import tempfile

SOCKET = "socket"  # in the keeper's folder


def main(folder: str, request: bytes, size: int, options: str, temporary_advice: str) -> None:
    """folder is an earlier keeper's, or empty. Sending `request` brings the zipapp, of `size` bytes."""
    if tuple(sys.version_info) < (3, 9):
        sys.exit("scalemark: Its Python is {}.{}. Name 3.9 or later with launcher.python.".format(*sys.version_info))
    if folder and _hand_over(folder):
        return
    signal.alarm(600)  # a cut link never closes our input
    os.write(1, request)
    zipapp = sys.stdin.buffer.read(size)
    signal.alarm(0)
    if len(zipapp) < size:
        return
    try:
        folder = _start_keeper(zipapp, options)
    except OSError as error:
        sys.exit("scalemark: It has no usable temporary folder (" + str(error) + "). " + temporary_advice)
    _hand_over(folder)


def _start_keeper(zipapp: bytes, options: str) -> str:
    folder = tempfile.mkdtemp(prefix="scalemark-")
    try:
        sys.path.insert(0, os.path.join(folder, "scalemark.pyz"))  # noqa: PTH118
        with open(sys.path[0], "wb") as file:  # noqa: PTH123
            file.write(zipapp)
        from scalemark.worker.node import keeper

        keeper.start(folder, options)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder


def _hand_over(folder: str) -> bool:
    """Returns when the keeper has finished with this connection, or at once with False if there is no keeper."""
    with socket.socket(socket.AF_UNIX) as keeper:
        try:
            os.chdir(folder)  # a socket's path must be short
            if os.stat(".").st_uid != os.getuid():  # noqa: PTH116  another user has taken a dead keeper's name
                return False
            keeper.connect(SOCKET)
            socket.send_fds(keeper, [b"."], [0, 1])
            keeper.recv(1)
        except OSError:
            return False
    return True
