"""What a command holds until it ends, however it ends."""

import contextlib

command = contextlib.ExitStack()
