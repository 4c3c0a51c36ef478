"""Runs the jobs on stdin, one at a time and each in a session of its own, and prints their outcomes."""

import contextlib
import json
import os
import resource
import select
import signal
import subprocess
import sys
import tempfile
import time

MAX_OUTPUT = 1 << 20


def run(command: list[str], folder: str, seconds: int) -> tuple[int | None, str]:
    with tempfile.TemporaryFile("a+b") as log:
        try:
            child = subprocess.Popen(
                command,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except OSError as error:
            return None, str(error)
        ending = os.pidfd_open(child.pid)
        has_ended = select.select([ending], [], [], seconds)[0]
        os.close(ending)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        status = child.wait()
        log.seek(0)
        output = log.read(MAX_OUTPUT).decode(errors="replace")
    return (status, output) if has_ended else (None, f"{output}\nout of time")


def main() -> None:
    # Tests would inherit these from whatever started the run.
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
        signal.signal(number, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 4096))
    os.umask(0o022)
    os.environ.update(UV_RUN_AS_ROOT="1", UV_TEST_TIMEOUT_MULTIPLIER="4", NO_COLOR="1")
    print("ready", flush=True)
    for line in sys.stdin:
        job, start = json.loads(line), time.monotonic()
        status, output = run(job["command"], job["folder"], job["seconds"])
        seconds = round(time.monotonic() - start, 2)
        outcome = {"name": job["name"], "status": status, "seconds": seconds, "output": output}
        print(json.dumps(outcome), flush=True)


main()
