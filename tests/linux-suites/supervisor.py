"""Hands jobs to workers, and prints their outcomes. Both are JSON, one on each line.

Usage: supervisor.py LANES [WRAPPER...]

WRAPPER starts a worker on the kernel under test. If that kernel crashes or hangs, the job in progress
fails, and the next one gets a new worker.
"""

import json
import select
import subprocess
import sys
import threading
from collections import deque

GRACE_SECONDS = 30
output_lock = threading.Lock()


def run_lane(jobs: deque[str], wrapper: list[str]) -> None:
    while jobs:
        with subprocess.Popen(
            [*wrapper, sys.executable, "/suites/worker.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as worker:
            serve(jobs, worker)


def serve(jobs: deque[str], worker: subprocess.Popen[str]) -> None:
    assert worker.stdin and worker.stdout
    if worker.stdout.readline() != "ready\n":
        jobs.clear()
        sys.exit("a worker did not start")
    while True:
        try:
            line = jobs.popleft()
        except IndexError:
            return
        job = json.loads(line)
        print(line, file=worker.stdin, flush=True)
        has_answer = select.select([worker.stdout], [], [], job["seconds"] + GRACE_SECONDS)[0]
        outcome = worker.stdout.readline() if has_answer else ""
        if not outcome.endswith("\n"):
            cause = "the kernel crashed" if has_answer else "the kernel hung"
            print(f"{job['name']}: {cause}", file=sys.stderr)
            report(json.dumps({"name": job["name"], "status": None, "output": cause}) + "\n")
            worker.kill()
            return
        report(outcome)


def report(outcome: str) -> None:
    with output_lock:
        print(outcome, end="", flush=True)


def main() -> None:
    jobs = deque(sys.stdin.read().splitlines())
    for _ in range(min(int(sys.argv[1]), len(jobs))):
        threading.Thread(target=run_lane, args=(jobs, sys.argv[2:])).start()


main()
