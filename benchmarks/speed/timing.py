"""One engine's time and memory. This imports no engine, so that none shares its process with another's threads."""

import re
import time
from pathlib import Path

import psutil


def timed_job(engine, files, settings, warm_up, job):
    """The new tokens, the seconds, and the peak of resident bytes: weights and libraries included."""
    with engine(files, job, *settings) as do:
        do(warm_up)
        start = time.perf_counter()
        tokens = do(job)
        seconds = time.perf_counter() - start
        servers = [each for each in psutil.Process().children() if each.name() == "llama-server"]
        status = Path(f"/proc/{(servers or [psutil.Process()])[0].pid}/status").read_text()
    return tokens, seconds, 1024 * int(re.findall(r"VmHWM:\s+(\d+)", status)[0])
