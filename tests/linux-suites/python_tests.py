"""Runs one of Python's test modules, and prints `@@ NAME ok` for each test that passes.

Usage: python_tests.py MODULE

A test that hangs or crashes costs only itself: a new process goes on with the next one.
"""

import faulthandler
import os
import sys
import tempfile
import unittest
from collections.abc import Iterator
from typing import Any

SECONDS_FOR_A_TEST = 90
FINISHED = "finished"


class Result(unittest.TestResult):
    def __init__(self, journal: str) -> None:
        super().__init__()
        self.journal = journal

    def startTest(self, test: unittest.TestCase) -> None:
        note(self.journal, test.id())
        print(f"\n@@ {test.id()} started", file=sys.__stdout__, flush=True)
        faulthandler.dump_traceback_later(SECONDS_FOR_A_TEST, exit=True, file=2)

    def stopTest(self, test: unittest.TestCase) -> None:
        for _, text in self.errors + self.failures + self.skipped:
            print(text[-2000:], file=sys.__stdout__, flush=True)
        self.errors, self.failures, self.skipped = [], [], []

    def addSuccess(self, test: unittest.TestCase) -> None:
        print(f"\n@@ {test.id()} ok", file=sys.__stdout__, flush=True)


def note(journal: str, line: str) -> None:
    with open(journal, "a") as file:
        print(line, file=file)


def noted(journal: str) -> set[str]:
    with open(journal) as file:
        return set(file.read().splitlines())


def flatten(suite: Any) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]


def run_rest(module: str, journal: str) -> None:
    from test import support

    # The optional resources are the internet, gigabytes of disk, and the like.
    support.use_resources, support.verbose = [], 0
    os.chdir(tempfile.mkdtemp())
    os.chmod(".", 0o755)
    done = noted(journal)
    tests = flatten(unittest.defaultTestLoader.loadTestsFromName(f"test.{module}"))
    unittest.TestSuite(test for test in tests if test.id() not in done).run(Result(journal))
    note(journal, FINISHED)


def main() -> None:
    with tempfile.NamedTemporaryFile() as journal:
        os.fchmod(journal.fileno(), 0o666)
        done = None
        while done != (done := noted(journal.name)) and FINISHED not in done:
            if os.fork() == 0:
                try:
                    run_rest(sys.argv[1], journal.name)
                except BaseException:
                    sys.excepthook(*sys.exc_info())
                os._exit(0)
            os.wait()


if __name__ == "__main__":
    main()
