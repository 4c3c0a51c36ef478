"""Runs stress-ng in one enclave with four vCPUs, in rounds of a minute with another mix of stressors each.

docs/run-suites.md has the method.
"""

import argparse
import itertools
import random
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from run import Runner, listed_tests
from suites import PROGRAMS, Job, Outcome, stress_ng_test

AT_ONCE = 24
# A busy machine may take this long to start and end a round. Any longer counts as a hang.
SLACK_SECONDS = 600
# Its real-time threads would leave the rest of their round next to no time.
LEFT_OUT = {"hrtimers"}
# By default each of these would take a large share of all memory.
SIZED = "fallocate hdd memfd mmap mremap msync readahead shm shm-sysv sync-file vm".split()
# What two stressors say if the other end of their pipe or queue is a second late at the end, on Linux too.
SLOW_PEER = r"fail: +\[\d+\] (pipe: termination write failed, errno=4|mq: mq_timedreceive failed, errno=110) "


def mixes() -> Iterator[list[str]]:
    """No stressor has a second turn before all have had their first."""
    stressors, shuffler = sorted(listed_tests("stress-ng") - LEFT_OUT), random.Random(0)
    while True:
        shuffler.shuffle(stressors)
        count = -(-len(stressors) // AT_ONCE)
        yield from (sorted(stressors[start::count]) for start in range(count))


def job(number: int, mix: list[str]) -> Job:
    command = "stress-ng --timeout 60 --verify --metrics-brief --oom-avoid".split()
    for name in mix:
        command += [f"--{name}", "1", *([f"--{name}-bytes", "16M"] if name in SIZED else [])]
    return Job(name=str(number), command=command, folder="/tmp", seconds=60 + SLACK_SECONDS)


def report(outcomes: list[Outcome]) -> bool:
    """Prints the rounds that failed, and returns whether all passed."""
    operations, failures = Counter[str](), 0
    for outcome in outcomes:
        for name, count in re.findall(r"metrc: \[\d+\] (\S+) +(\d+) ", outcome["output"]):
            operations[name] += int(count)
        outcome["output"] = re.sub(SLOW_PEER, "", outcome["output"])
        for number, has_passed, output in stress_ng_test(outcome):
            if not has_passed:
                failures += 1
                print(f"Round {number} FAILED:\n{output[-4000:]}")
    print(f"{len(outcomes) - failures} of {len(outcomes)} rounds passed.", end=" ")
    print(f"{len(+operations)} stressors did {operations.total():,} operations.")
    return failures == 0 and operations.total() > 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("minutes", type=int)
    options = parser.parse_args()
    if options.minutes < 1:
        parser.error("it takes at least one minute")
    jobs = [job(*numbered) for numbered in enumerate(itertools.islice(mixes(), options.minutes), 1)]
    runner = Runner(options.build.resolve(), PROGRAMS)
    limit = sum(job["seconds"] for job in jobs) + SLACK_SECONDS
    server = f"--cpus 4 --firmware bios {PROGRAMS.memory} --timeout {limit}".split()
    runner.run_in_enclave("stress", {"rounds": jobs}, server, ["--cpus", "4"])
    sys.exit(not report(runner.read("stress", "rounds")))


if __name__ == "__main__":
    main()
