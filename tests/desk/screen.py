"""Runs a command where its output is not simply read: on a terminal, or into a pipe that has no reader."""

import fcntl
import os
import pty
import struct
import subprocess
import termios
from contextlib import contextmanager, suppress

from broker import ENVIRONMENT, PATIENCE
from rig import wait_until


@contextmanager
def on_terminal(desk, *arguments, columns=80, **variables):
    """Yields the command, the terminal's keyboard, and a function that returns what is on its screen."""
    near, far = pty.openpty()
    fcntl.ioctl(far, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
    os.set_blocking(near, False)
    environment = ENVIRONMENT | {"TERM": "xterm", "NO_COLOR": ""} | variables
    # In a session of its own, it cannot ask the size of the terminal that runs the tests.
    process = subprocess.Popen(
        desk.command_line(*arguments), stdin=far, stdout=far, stderr=far, env=environment, start_new_session=True
    )
    shown = bytearray()

    def screen():
        with suppress(BlockingIOError):
            while True:
                shown.extend(os.read(near, 1 << 16))
        return shown.decode(errors="replace").replace("\r\n", "\n")

    try:
        yield process, near, screen
    finally:
        process.kill()
        process.wait()
        os.close(near)
        os.close(far)


def shown_by(desk, *arguments, until, **options):
    with on_terminal(desk, *arguments, **options) as (process, _, screen):
        wait_until(lambda: until in screen(), until)
        assert process.wait(PATIENCE) == 0
        return screen()


def without_a_reader(desk, *arguments):
    """Runs a command whose standard output is a pipe that has been closed already."""
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as output:
        return subprocess.run(
            desk.command_line(*arguments),
            stdout=output,
            stderr=subprocess.PIPE,
            env=ENVIRONMENT,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
