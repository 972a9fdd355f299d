"""Settings of the whole process, which the commands make and the library does not."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from detect.files import remove_scratch_files

last_acts: list[Callable[[], None]] = [remove_scratch_files]
"""What `end_now` does before the process ends."""
stop_message = "Stopped."
"""A command adds how to continue."""


@contextmanager
def starting() -> Iterator[None]:
    """Hide the objects made in the block from the garbage collector, now and at exit.

    Importing torch makes a million that last as long as the process, and scanning them takes a
    quarter of a short command's time. A program that has imported torch already is left alone.
    """
    if "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def end_now(message: str, code: int) -> NoReturn:
    """End without waiting for worker threads or other ranks. All writes are atomic."""
    try:
        with suppress(OSError):
            if message:  # In a terminal, leave the progress bar's line and show the cursor again.
                start = "\n\x1b[?25h" if os.isatty(2) else ""
                os.write(2, f"{start}{message}\n".encode(errors="replace"))
        for act in last_acts:
            act()
    finally:
        os._exit(code)


def stop_at_once() -> None:
    """End with one line on SIGTERM or Ctrl-C."""

    def stop(number: int, frame: object) -> None:
        speaks = os.environ.get("LOCAL_RANK", "0") == "0"  # Ctrl-C reaches every rank.
        end_now(stop_message if speaks else "", 128 + number)

    for number in (signal.SIGTERM, signal.SIGINT):
        # A launcher that requeues jobs has its own handler, and keeps it.
        unhandled = signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
        if unhandled and threading.current_thread() is threading.main_thread():
            signal.signal(number, stop)
