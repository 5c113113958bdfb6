"""A server of our own, for the length of a block."""

import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener


@contextmanager
def serving(command, folder):
    """Yields the address of a server that listens on this machine alone, once it is ready."""
    port, log = free_port(), Path(folder, "server.log")
    url, command = f"http://127.0.0.1:{port}", [*command, "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            for _ in range(1200):
                assert process.poll() is None, log.read_text()
                with suppress(OSError):
                    build_opener(ProxyHandler({})).open(f"{url}/health").close()
                    break
                time.sleep(0.1)
            yield url
        finally:
            process.terminate()


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
