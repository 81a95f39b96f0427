"""A process for each library, so that no two share a thread pool, an allocator or a crash."""

import multiprocessing
import os
import signal
import warnings
from multiprocessing.connection import Connection
from typing import Any
from unittest.mock import patch

from benchmarks.measure import Session

PATIENCE_SECONDS = 60


class NoAnswer(Exception):
    """The library is missing, refused, crashed or took too long."""


def serve(connection: Connection) -> None:
    warnings.simplefilter("ignore")
    session = Session()
    while True:
        method, arguments = connection.recv()
        try:
            connection.send(getattr(session, method)(*arguments))
        except NotImplementedError as error:
            connection.send(NoAnswer(str(error).partition("\n")[0]))
        except Exception as error:
            connection.send(NoAnswer(f"{type(error).__name__}: {error}".partition("\n")[0]))


class Worker:
    """Starts on demand, and is stopped between calls: its idle threads cannot spin."""

    def __init__(self, threads: int) -> None:
        pools = ("OMP", "MKL", "OPENBLAS") if threads else ()
        self.environment = {f"{pool}_NUM_THREADS": str(threads) for pool in pools}
        self.process: Any = None

    def ask(self, method: str, *arguments: Any) -> Any:
        if self.process is None or not self.process.is_alive():
            context = multiprocessing.get_context("spawn")
            self.connection, far_end = context.Pipe()
            self.process = context.Process(target=serve, args=(far_end,))
            with patch.dict(os.environ, self.environment):
                self.process.start()
            far_end.close()
        os.kill(self.process.pid, signal.SIGCONT)
        try:
            self.connection.send((method, arguments))
            if not self.connection.poll(PATIENCE_SECONDS):
                self.close()
                raise NoAnswer(f"no result in {PATIENCE_SECONDS} s")
            answer = self.connection.recv()
        except (EOFError, ConnectionError):
            self.close()
            raise NoAnswer("crashed") from None
        os.kill(self.process.pid, signal.SIGSTOP)
        if isinstance(answer, NoAnswer):
            raise answer
        return answer

    def close(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None
