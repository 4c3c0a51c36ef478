"""Runs outside test suites on the emulated Linux and inside `motte run`, and compares the two.

docs/run-suites.md has the method.
"""

import argparse
import hashlib
import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from suites import SUITES, Job, Outcome, Root

HERE = Path(__file__).resolve().parent
# 8 ns for each instruction is about the emulator's own speed, so a test that spins is not drawn out.
SERVER = "--icount --icount-shift 3 {} --timeout 7200"
# The simulator cannot skip a sleep, so several of them run side by side.
SIMULATORS = 8

Words = Sequence[str | Path]
Jobs = dict[str, list[Job]]
Tests = dict[str, tuple[bool, str]]


class Runner:
    """For the suites of one root."""

    def __init__(self, build: Path, root: Root) -> None:
        self.build, self.motte = build, build / "bin/motte"
        self.fetched, self.results = build / "deps" / root.folder, build / "linux-suites"
        self.server = SERVER.format(root.memory).split()

    def run(self, side: str, jobs: Jobs, launcher: Words, arguments: Words) -> None:
        """Leaves the outcomes of each suite in a file, unless some are missing."""
        command = [*launcher, HERE / "enter.sh", self.fetched / "root.tar", *arguments]
        named = [{**job, "name": f"{suite} {job['name']}"} for suite in jobs for job in jobs[suite]]
        log = self.results / f"{self.fetched.name}.{side}.log"
        log.parent.mkdir(exist_ok=True)
        print(f"Running {len(named)} jobs: {side} (see {log})", flush=True)
        with log.open("w") as output:
            subprocess.run(command, input="\n".join(map(json.dumps, named)), text=True, stdout=output)
        outcomes = defaultdict(list)
        for outcome in map(json.loads, log.read_text().splitlines()):
            suite, outcome["name"] = outcome["name"].split()
            outcomes[suite].append(outcome)
        for suite in jobs:
            if len(outcomes[suite]) == len(jobs[suite]):
                self.outcomes(side, suite).write_text(json.dumps(outcomes[suite], indent=1))
        if sum(map(len, outcomes.values())) != len(named):
            sys.exit(f"The run ended before its last job: {side}")

    def outcomes(self, side: str, suite: str) -> Path:
        """Linux's have a name that changes with whatever they depend on, and so serve as a cache."""
        if side != "linux":
            return self.results / f"{suite}.{side}.json"
        inputs = [HERE / name for name in ("enter.sh", "worker.py", "python_tests.py", "pjdfstest.toml")]
        inputs.append(self.build / "deps/kernels/6.1/release")
        fetched = (self.fetched / "root.tar").stat().st_mtime
        facts = self.server, self.jobs(suite), fetched, [*map(Path.read_text, inputs)]
        return self.results / f"{suite}.linux-{hashlib.sha256(repr(facts).encode()).hexdigest()[:12]}.json"

    def jobs(self, suite: str) -> list[Job]:
        return list(SUITES[suite].jobs(self.fetched / "root/suites"))

    def read(self, side: str, suite: str) -> list[Outcome]:
        return json.loads(self.outcomes(side, suite).read_text())

    def tests(self, side: str, suite: str) -> Tests:
        """Tests that share a name pass only together."""
        tests = [test for outcome in self.read(side, suite) for test in SUITES[suite].tests(outcome)]
        return {name: (has_passed, output) for name, has_passed, output in sorted(tests, reverse=True)}

    def counted_jobs(self, suite: str) -> list[Job]:
        """Those with a test that passes on Linux, or that is listed as passing inside."""
        listed = listed_tests(suite)
        names = {
            outcome["name"]
            for outcome in self.read("linux", suite)
            if any(has_passed or name in listed for name, has_passed, _ in SUITES[suite].tests(outcome))
        }
        return [job for job in self.jobs(suite) if job["name"] in names]

    def run_on_linux(self, suites: list[str]) -> None:
        if jobs := {suite: self.jobs(suite) for suite in suites if not self.outcomes("linux", suite).exists()}:
            self.run("linux", jobs, [self.motte, "vm", *self.server, "--no-launch", "--"], ["1", "--"])

    def run_in_enclave(self, side: str, jobs: Jobs, server: Words, options: Words) -> None:
        files = [self.motte, self.build / "lib/motte/libos.elf"]
        arguments: Words = ["1", *files, "--", self.motte, "run", *options, "--"]
        self.run(side, jobs, [self.motte, "vm", *server, "--"], arguments)

    def run_inside(self, suites: list[str]) -> None:
        self.run_in_enclave("inside", {suite: self.counted_jobs(suite) for suite in suites}, self.server, [])

    def simulate(self, suites: list[str], simulator: Path) -> None:
        launcher = "unshare --map-root-user --net --mount --pid --fork --kill-child --mount-proc".split()
        jobs = {suite: self.jobs(suite) for suite in suites}
        self.run("simulated", jobs, launcher, [str(SIMULATORS), simulator, "--", simulator, "--"])


def passed(tests: Tests) -> set[str]:
    return {name for name, (has_passed, _) in tests.items() if has_passed}


def passing_list(suite: str) -> Path:
    return HERE / "passing" / f"{suite}.txt"


def listed_tests(suite: str) -> set[str]:
    return set(passing_list(suite).read_text().split())


def cause(suite: str, test: str) -> str | None:
    """Each paragraph of causes.txt is a cause on one line, and then lines of a suite and patterns."""
    for paragraph in (HERE / "causes.txt").read_text().strip().split("\n\n"):
        text, *lines = paragraph.splitlines()
        for name, *patterns in map(str.split, lines):
            if name == suite and any(fnmatchcase(test, pattern) for pattern in patterns):
                return text
    return None


def report(runner: Runner, side: str, suite: str, records: bool) -> bool:
    """Prints the suite's figures and failures, and returns whether they are good enough."""
    tests, listed = runner.tests(side, suite), listed_tests(suite)
    # A simulation needs no emulator: the list stands in for Linux.
    counted = listed if side == "simulated" else passed(runner.tests("linux", suite))
    passes, required = counted & passed(tests), SUITES[suite].required_percent
    percent = 100 * len(passes) / max(len(counted), 1)
    if side == "simulated":
        print(f"{suite}: SIMULATION, not a result: {len(passes)} of the {len(listed)} listed tests pass")
    else:
        print(f"{suite}: {len(passes)} of the {len(counted)} tests that pass on Linux", end="")
        print(f" pass inside: {percent:.1f}%" + (f", and {required}% are required" if required else ""))
    failures, by_cause = sorted(counted - passes), defaultdict(list)
    for test in failures:
        by_cause[cause(suite, test) or "No known cause."].append(test)
    for text, names in by_cause.items():
        print(f"  {text}", *names, sep="\n    ")
    details = (f"==== {test}\n{tests.get(test, (False, 'It did not start.'))[1]}\n" for test in failures)
    (runner.results / f"{suite}.{side}.failures").write_text("".join(details))
    if lost := sorted(listed - passed(tests)):
        print("  FAILED, though listed as passing:", *lost)
    # A test with a known cause has passed by luck.
    gained = {test for test in passes - listed if not cause(suite, test)}
    if records:
        passing_list(suite).write_text("".join(f"{test}\n" for test in sorted(listed | gained)))
    elif gained:
        print(f"  {len(gained)} tests pass that are not listed yet; RECORD=yes adds them")
    return bool(counted) and percent >= required and not lost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; all by default")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--record", action="store_true", help="add what passes to the lists")
    mode.add_argument("--simulator", type=Path, help="run on this simulator, without an emulator")
    options = parser.parse_args()
    suites, build = options.suites or list(SUITES), options.build.resolve()
    if unknown := set(suites) - set(SUITES):
        parser.error(f"no suite is named {min(unknown)}; choose from {', '.join(SUITES)}")
    side, verdicts = "simulated" if options.simulator else "inside", []
    for root in dict.fromkeys(SUITES[suite].root for suite in suites):
        runner, group = Runner(build, root), [suite for suite in suites if SUITES[suite].root == root]
        if options.simulator:
            runner.simulate(group, options.simulator.resolve())
        else:
            runner.run_on_linux(group)
            runner.run_inside(group)
        verdicts += [report(runner, side, suite, options.record) for suite in group]
    print(f"What the failed tests printed is in {runner.results}/*.{side}.failures")
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
