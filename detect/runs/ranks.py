"""Ending every rank of a job as soon as one fails.

NCCL does not notice that a rank has gone, and would hold the cards until its timeout. So the first
rank keeps an idle connection to each other one, which the system closes however a process dies.
"""

import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from detect.runs import process

if TYPE_CHECKING:
    from lightning import Trainer
    from lightning.pytorch.strategies import ParallelStrategy

LOST = "Error: another process of this job failed; its own message gives the cause"
CONNECT_TIMEOUT_S = 120
_DONE = b"."
_peers: list[socket.socket] = []


@contextmanager
def starting(trainer: "Trainer") -> Iterator[None]:
    """The block starts the ranks. From then until `leave`, none outlives a failed one."""
    if (launcher := trainer.strategy.launcher) is None:
        yield
        return

    def kill_children() -> None:
        launcher.kill(signal.SIGKILL)

    process.last_acts.append(kill_children)
    try:
        yield
        _link(trainer.strategy)  # type: ignore[arg-type]
    except BaseException:
        kill_children()
        raise


def _link(strategy: "ParallelStrategy") -> None:
    if strategy.is_global_zero:
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        with socket.create_server(
            ("", 0), family=family, backlog=strategy.world_size, dualstack_ipv6=both
        ) as server:
            server.settimeout(CONNECT_TIMEOUT_S)
            strategy.broadcast(server.getsockname()[1])
            peers = [server.accept()[0] for _ in range(1, strategy.world_size)]
    else:
        assert strategy.cluster_environment
        address = strategy.cluster_environment.main_address, strategy.broadcast(0)
        peers = [socket.create_connection(address, CONNECT_TIMEOUT_S)]
    for peer in peers:
        watch(peer)


def watch(peer: socket.socket) -> None:
    """End this process if the one at the other end goes without calling `leave`."""

    def wait() -> None:
        with suppress(OSError):
            if peer.recv(1) == _DONE:
                return
        if peer in _peers:
            process.end_now(LOST, 1)

    peer.settimeout(None)
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # For a node that loses power.
    _peers.append(peer)
    threading.Thread(target=wait, name="watcher", daemon=True).start()


def linked() -> bool:
    return bool(_peers)


def leave() -> None:
    """Tell the other ranks that this one has finished its work."""
    while _peers:
        with suppress(OSError):
            _peers.pop().sendall(_DONE)
