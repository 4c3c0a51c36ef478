"""Writes the tar file of a test's application to stdout.

Usage: source.py COUNT
It has BusyBox and each kind of file. COUNT more files are for nobody to read, with one of COUNT KiB.
"""

import io
import pathlib
import sys
import tarfile


def add(archive: tarfile.TarFile, name: str, content: bytes = b"", **fields: object) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    for field, value in fields.items():
        setattr(member, field, value)
    archive.addfile(member, io.BytesIO(content))


def main(count: int) -> None:
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as archive:
        add(archive, "bin/busybox", pathlib.Path("/bin/busybox").read_bytes(), mode=0o755)
        add(archive, "files/owned", b"short\n", mode=0o4750, uid=70000, gid=70001, mtime=1234567890)
        add(archive, "files/numbers", b"".join(b"%07d\n" % number for number in range(1, 2**17 + 1)))
        add(archive, "files/revoked", b"a revoked key\n" * 300)
        add(archive, "files/first", b"old\n")
        add(archive, "files/second", type=tarfile.LNKTYPE, linkname="files/first")
        add(archive, "files/link", type=tarfile.SYMTYPE, linkname="/files/owned")
        add(archive, "files/zero", type=tarfile.CHRTYPE, devmajor=1, devminor=5)
        add(archive, "files/fifo", type=tarfile.FIFOTYPE)
        for number in range(1000):
            add(archive, f"list/{number}")
        # Each lookup of the program has to search among them.
        for number in range(count):
            add(archive, f"bin/{number:x}", b"never read")
        add(archive, "unread", b"x" * 1024 * count)


main(int(sys.argv[1]))
