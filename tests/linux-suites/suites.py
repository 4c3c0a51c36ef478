"""The outside suites: the jobs that each consists of, and how to read a job's outcome."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict


class Job(TypedDict):
    name: str
    command: list[str]
    folder: str
    seconds: int


class Outcome(TypedDict):
    name: str
    status: int | None
    output: str


@dataclass
class Suite:
    required_percent: int
    # Its argument is the root's /suites.
    jobs: Callable[[Path], Iterator[Job]]
    # Yields each test's name, whether it passed, and what it printed.
    tests: Callable[[Outcome], Iterator[tuple[str, bool, str]]]


def posix_jobs(suites: Path) -> Iterator[Job]:
    top = suites / "posix"
    for path in sorted(top.glob("conformance/**/[0-9]*")):
        if "buildonly" not in path.name:
            program = str(path.relative_to(top))
            name = program.removeprefix("conformance/").removeprefix("interfaces/").removesuffix(".test")
            sleeps_long = re.match("timer_|clock_|nanosleep", name)
            command = ["sh", program] if path.suffix == ".sh" else [program]
            yield Job(name=name, command=command, folder="/suites/posix", seconds=200 if sleeps_long else 45)


def libuv_jobs(suites: Path) -> Iterator[Job]:
    for line in (suites / "libuv/tests").read_text().splitlines():
        name = line.split()[0]
        yield Job(name=name, command=["/suites/libuv/uv_run_tests", name], folder="/suites/libuv", seconds=120)


def one_test(outcome: Outcome) -> Iterator[tuple[str, bool, str]]:
    has_passed = outcome["status"] == 0 and "# SKIP" not in outcome["output"]
    yield outcome["name"], has_passed, f"{outcome['output']}\nstatus {outcome['status']}"


def pjdfstest_jobs(_: Path) -> Iterator[Job]:
    command = ["/suites/pjdfstest/pjdfstest", "--configuration-file", "/suites/pjdfstest.toml", "--path", "/tmp"]
    yield Job(name="pjdfstest", command=command, folder="/tmp", seconds=600)


def pjdfstest_tests(outcome: Outcome) -> Iterator[tuple[str, bool, str]]:
    for name, verdict, text in re.findall(r"^(\S+) +(ok|FAILED|skipped)\n((?:[\t ].*\n)*)", outcome["output"], re.M):
        yield name, verdict == "ok", text


def python_tests(outcome: Outcome) -> Iterator[tuple[str, bool, str]]:
    parts = re.split(r"^@@ (\S+) started$", outcome["output"], flags=re.M)
    for name, text in zip(parts[1::2], parts[2::2]):
        yield name.removeprefix("test."), f"@@ {name} ok\n" in text, text


def python_suite(modules: str) -> Suite:
    def jobs(_: Path) -> Iterator[Job]:
        for module in modules.split():
            command = ["python3.11", "/suites/python_tests.py", module]
            yield Job(name=module, command=command, folder="/tmp", seconds=1800)

    return Suite(95, jobs, python_tests)


SUITES = {
    "posix": Suite(97, posix_jobs, one_test),
    "libuv": Suite(95, libuv_jobs, one_test),
    "pjdfstest": Suite(95, pjdfstest_jobs, pjdfstest_tests),
    "python-processes": python_suite(
        "test_subprocess test_fork1 test_wait3 test_wait4 test_popen test_pty test_openpty test_resource"
    ),
    "python-files": python_suite(
        "test_os test_posix test_fileio test_file test_file_eintr test_fcntl test_mmap test_shutil "
        "test_tempfile test_stat test_glob test_pathlib"
    ),
    "python-sockets": python_suite("test_socket test_select test_selectors test_poll test_epoll"),
    "python-signals": python_suite("test_signal _test_eintr"),
    "python-threads": python_suite(
        "test_thread test_threading test_threadsignals test_threading_local test_threadedtempfile test_queue"
    ),
}
