"""A new process for each piece of work, so that nothing which ran before it can have left a trace."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from functools import cache
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

from rlzoo.machine import use_portable_arithmetic

Send = Callable[[Any], None]


@cache
def prepare() -> Any:
    """On Linux, workers are copies of a process that has only imported the engine. This begins that import."""
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    forkserver.set_forkserver_preload(["rlzoo.runs.runner"])
    forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def start(work: Callable[[Send], None], portable: bool) -> tuple[Any, Connection]:
    """The process, and the pipe on which `work` reports."""
    ours, theirs = prepare().Pipe(duplex=False)
    process = prepare().Process(target=_serve, args=(theirs, dict(os.environ), portable, pickle.dumps(work)))
    # It would first run the caller's script again, which few scripts guard against.
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        process.start()
    finally:
        sys.modules["__main__"] = script
        theirs.close()
    return process, ours


def stop(*processes: Any) -> None:
    for process in processes:
        process.terminate()  # which lets a run record the interruption
    for process in processes:
        process.join(10)
        process.kill()
        process.join()


def unpack(work: bytes, portable: bool) -> Any:
    """Unpickling runs a user's file, and torch's first computation fixes its arithmetic, so the order matters."""
    if portable:
        use_portable_arithmetic()
    return pickle.loads(work)


def _serve(connection: Connection, environment: dict[str, str], portable: bool, work: bytes) -> None:
    os.environ.clear()
    os.environ.update(environment)
    sys.stdout = sys.stderr  # standard output may be the command's JSON
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        unpack(work, portable)(connection.send)
    except (KeyboardInterrupt, ConnectionError):
        return


def _exit_with_parent() -> None:
    """After `kill -9` of the command, an orphan would keep its run's folder locked."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
