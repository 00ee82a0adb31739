"""Workers as forks of one process, which imports their libraries once, while the driver is still starting.

Ray runs this file in each worker's place. That stand-in has the server fork the real worker, and lasts as long
as it does. Only the standard library is imported at the top, so that the stand-in starts at once.
"""

import contextlib
import gc
import itertools
import json
import os
import runpy
import select
import selectors
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path


class ForkServer:
    def __init__(self, modules: Sequence[str], environment: Mapping[str, str]) -> None:
        self.listener = socket.socket(socket.AF_UNIX)
        self.process = subprocess.Popen(
            [sys.executable, "-P", __file__, "serve", str(self.listener.fileno()), *modules],
            # Threads do not survive a fork. Torch starts its own later, when it is told its cores.
            env={**os.environ, **environment, "OMP_NUM_THREADS": "1"},
            pass_fds=[self.listener.fileno()],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def listen(self, folder: Path) -> list[str]:
        """Take requests at a socket in a private `folder`. Returns Python's arguments for a stand-in."""
        assert self.process.stdin
        path = folder / "forks"
        with self.listener, contextlib.suppress(BrokenPipeError):
            self.listener.bind(str(path))
            self.listener.listen(socket.SOMAXCONN)
            self.process.stdin.write(b"\n")
        return ["-I", "-S", __file__, "ask", str(path)]

    def wait(self, tick: Callable[[], None]) -> None:
        """For the imports. From a busy file system, they can take longer than Ray would wait for a worker.

        `tick` is called often, and may raise to end the wait.
        """
        assert self.process.stdout
        with selectors.DefaultSelector() as output:
            output.register(self.process.stdout, selectors.EVENT_READ)
            while not output.select(0.1) or self.process.stdout.read(4096):
                tick()

    def close(self) -> None:
        """Its forks end with it."""
        with self.listener, self.process:
            self.process.kill()


def _serve(descriptor: str, *modules: str) -> None:
    if (root := str(Path(__file__).parents[2])) not in sys.path:
        sys.path.insert(0, root)
    from ad2a import imports

    inherited = list(os.environ)
    imports.load(*modules)
    gc.freeze()  # or each fork's first collection would copy every page
    os.dup2(2, 1)  # closing the pipe ends `ForkServer.wait`
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # leaves no zombies
    listener = socket.socket(fileno=int(descriptor))
    # One byte says that the socket listens. Any more is the end of input, because the driver is gone.
    while os.read(0, 1):
        while 0 not in select.select([0, listener.fileno()], [], [])[0]:
            with listener.accept()[0] as connection:
                if not os.fork():
                    listener.close()
                    return _work(connection, inherited)


def _work(connection: socket.socket, inherited: Sequence[str]) -> None:
    from ray._private.utils import set_kill_on_parent_death_linux

    set_kill_on_parent_death_linux()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)  # Ray ends a worker's whole group
    with contextlib.suppress(OSError):  # as Ray does, so that a lack of memory spares the driver
        Path("/proc/self/oom_score_adj").write_text("1000")
    arguments, folder, environment = json.loads(connection.makefile().readline())
    connection.sendall(b"\n")
    os.chdir(folder)
    for name in inherited:  # the user's own RAY_AUTH_TOKEN may be among them
        os.environ.pop(name, None)
    os.environ.update(environment)
    sys.argv = list(itertools.dropwhile(lambda word: word.startswith("-"), arguments))  # Python's own flags
    runpy.run_path(sys.argv[0], run_name="__main__")


def _ask(path: str, *words: str) -> None:
    arguments = [word for word in words if not word.startswith("--language=")]  # meant for Ray's own launcher
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as server:
        server.connect(path)
        server.sendall(json.dumps([arguments, str(Path.cwd()), dict(os.environ)]).encode() + b"\n")
        if server.makefile().read():
            return
    os.execv(sys.executable, [sys.executable, *arguments])  # the server is gone, so start the slow way


if __name__ == "__main__":
    (_serve if sys.argv[1] == "serve" else _ask)(*sys.argv[2:])
