"""Usage: shell.py COMMAND...: types at the interactive shell that the command starts, and checks its job control."""

import fcntl
import os
import pty
import signal
import struct
import sys
import termios

os.environ.update(PS1="prompt> ", TERM="dumb")
child, terminal = pty.fork()
if child == 0:
    os.execvp(sys.argv[1], sys.argv[1:])
signal.alarm(300)


def expect(typed, answer):
    os.write(terminal, typed.encode())
    seen = b""
    while answer.encode() not in seen:
        seen += os.read(terminal, 1)
    print(f"{typed!r} gives {answer!r}")


expect("", "prompt> ")
expect("sh -c 'echo $((6 * 7)); exec cat'\r", "42")
expect("\x1a", "Stopped")
expect("bg; wait %1; jobs\r", "Stopped")
expect("echo $((7 * 8))\r", "56")
expect("fg\r", "exec cat'\r\n")
expect("typo\x7f\x7fing\r", "tying\r\n")
expect("\x03", "prompt> ")
expect("echo status $?\r", "status 130")
fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 33, 111, 0, 0))
expect("sleep 1; stty size\r", "33 111")
expect("exit 5\r", "exit\r\n")
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 5
