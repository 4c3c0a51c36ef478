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


@dataclass(frozen=True)
class Root:
    # In build/deps.
    folder: str
    # The options of `motte vm` for a server that holds it, and what its tests write.
    memory: str


BASE = Root("linux-suites", "--memory 1536M --epc 768M")
PROGRAMS = Root("linux-suites-programs", "--memory 2560M --epc 1G")
AS_NOBODY = "setpriv --reuid nobody --regid nogroup --clear-groups".split()


@dataclass
class Suite:
    required_percent: int
    # Its argument is the root's /suites.
    jobs: Callable[[Path], Iterator[Job]]
    # Yields each test's name, whether it passed, and what it printed.
    tests: Callable[[Outcome], Iterator[tuple[str, bool, str]]]
    root: Root = BASE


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


def busybox_jobs(suites: Path) -> Iterator[Job]:
    top = suites / "busybox"
    for name in sorted(path.name for path in top.glob("shell/ash_test/ash-*") if path.name != "ash-z_slow"):
        command = ["sh", "-c", f"sh run-all {name}; cat {name}-*.fail"]
        yield Job(name=name, command=command, folder="/suites/busybox/shell/ash_test", seconds=180)


def busybox_tests(outcome: Outcome) -> Iterator[tuple[str, bool, str]]:
    for name, verdict in re.findall(r"^(ash-\S+)\.tests: (ok|fail)$", outcome["output"], re.M):
        yield name, verdict == "ok", outcome["output"]


def bash_jobs(suites: Path) -> Iterator[Job]:
    """Some of the tests need a terminal, and some refuse root. Each script ends with `diff`."""
    on_terminal = ["python3.11", "-Sc", "import pty, sys; sys.exit(pty.spawn(sys.argv[1:]) != 0)"]
    environment = "env --default-signal THIS_SH=/usr/bin/bash BASH_TSTOUT=/tmp/bash.out TMPDIR=/tmp".split()
    environment += ["HOME=/suites/bash", "PATH=/suites/bash:/usr/bin:."]
    for script in sorted(path.name for path in suites.glob("bash/run-*")):
        # The first two run the others, and the third would take minutes.
        if script not in ("run-all", "run-minimal", "run-ifs-posix"):
            command = [*AS_NOBODY, *on_terminal, *environment, "sh", script]
            yield Job(name=script.removeprefix("run-"), command=command, folder="/suites/bash", seconds=300)


# Those about persistence, replication, connections and the process. The others only compute, or are slow.
REDIS_UNITS = """
    unit/limits unit/networking unit/oom-score-adj unit/other unit/pause unit/protocol unit/pubsub
    unit/quit unit/shutdown unit/wait integration/aof integration/aof-multi-part
    integration/failover integration/logging integration/psync2-master-restart integration/rdb
    integration/shutdown
"""


def redis_jobs(_: Path) -> Iterator[Job]:
    for unit in REDIS_UNITS.split():
        command = f"tclsh8.6 tests/test_helper.tcl --clients 1 --durable --tags -slow --single {unit}".split()
        yield Job(name=unit, command=command, folder="/suites/redis", seconds=400)


def redis_tests(outcome: Outcome) -> Iterator[tuple[str, bool, str]]:
    for name in re.findall(r"^\[ok\]: (.*) \(\d+ ms\)$", outcome["output"], re.M):
        yield f"{outcome['name']}:{one_word(name)}", True, ""
    for name, text in re.findall(r"^\[err\]: (.*) in tests/\S+\n(.*)", outcome["output"], re.M):
        yield f"{outcome['name']}:{one_word(name)}", False, text


def postgresql_jobs(_: Path) -> Iterator[Job]:
    script = """
        mkdir /tmp/regress && cd /tmp/regress
        printf '%s\\n' jit=off min_wal_size=32MB max_wal_size=128MB >settings
        $0/pg_regress --bindir=/usr/lib/postgresql/15/bin --inputdir=$0 --dlpath=$0 --schedule=$0/parallel_schedule \\
            --temp-instance=instance --temp-config=settings --no-locale --encoding=UTF8
        head -c 100000 regression.diffs
        tail log/*
        rm -rf /tmp/regress
    """
    command = [*AS_NOBODY, "sh", "-c", script, "/suites/postgresql"]
    yield Job(name="pg_regress", command=command, folder="/tmp", seconds=3600)


def postgresql_tests(outcome: Outcome) -> Iterator[tuple[str, bool, str]]:
    for name, verdict in re.findall(r"^(?:test| {4}) (\S+) +\.\.\. (\w+)", outcome["output"], re.M):
        differences = re.search(rf"^diff .*/{name}\.out\n(?:(?!diff ).*\n)*", outcome["output"], re.M)
        yield name, verdict == "ok", differences[0] if differences else ""


def go_jobs(suites: Path) -> Iterator[Job]:
    for path in sorted(suites.glob("go/**/tests")):
        package = path.parent.relative_to(suites / "go")
        for name in path.read_text().split():
            # The short mode leaves out what needs the internet.
            command = ["./test", "-test.v", "-test.short", f"-test.run=^{name}$"]
            yield Job(name=f"{package}.{name}", command=command, folder=f"/suites/go/{package}", seconds=60)


def go_test(outcome: Outcome) -> Iterator[tuple[str, bool, str]]:
    for name, has_passed, text in one_test(outcome):
        yield name, has_passed and "\n--- PASS: " in text, text


# Those that drive the calls which the kernel offers.
STRESSORS = """
    access alarm brk cap chdir chmod chown chroot clock clone close copy-file daemon dentry dir dirdeep dup env
    epoll eventfd exit-group fallocate fault fcntl fifo file-ioctl filename flock fork fpunch fstat full futex
    get getdent getrandom hdd hrtimers inotify io itimer kill link lockf lockofd madvise malloc membarrier
    memfd mincore mknod mlock mmap mmapaddr mmapfixed mprotect mq mremap msg msync munmap mutex nanosleep
    nice null open pidfd pipe poll prctl pthread pty readahead rename rlimit schedpolicy seal seek sem sem-sysv
    sendfile session set shm shm-sysv sigabrt sigchld sigfd sigfpe sigio signal signest sigpending sigpipe
    sigq sigrt sigsegv sigsuspend sigtrap sleep sock sockfd sockpair splice switch symlink sync-file sysinfo
    tee timer timerfd tmpfs udp urandom utime vfork vm vm-segv wait yield zero zombie
"""


def stress_ng_jobs(_: Path) -> Iterator[Job]:
    for name in STRESSORS.split():
        command = f"stress-ng --{name} 1 --{name}-ops 20 --timeout 1 --verify".split()
        yield Job(name=name, command=command, folder="/tmp", seconds=30)


def stress_ng_test(outcome: Outcome) -> Iterator[tuple[str, bool, str]]:
    """Its status is 0 after some failures."""
    for name, has_passed, text in one_test(outcome):
        yield name, has_passed and not re.search("fail:|error:|skip", text), text


def one_word(name: str) -> str:
    return "_".join(name.split())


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
    "busybox": Suite(0, busybox_jobs, busybox_tests, PROGRAMS),
    "bash": Suite(0, bash_jobs, one_test, PROGRAMS),
    "redis": Suite(0, redis_jobs, redis_tests, PROGRAMS),
    "postgresql": Suite(100, postgresql_jobs, postgresql_tests, PROGRAMS),
    "go": Suite(0, go_jobs, go_test, PROGRAMS),
    "stress-ng": Suite(0, stress_ng_jobs, stress_ng_test, PROGRAMS),
}
