"""Python's processes, database and TLS. The output is the same wherever it runs."""

import multiprocessing
import socket
import sqlite3
import ssl
import subprocess
import sys
import tempfile
import threading


def square(number):
    return number * number


def add(total):
    for _ in range(100):
        with total.get_lock():
            total.value += 1


def processes():
    with multiprocessing.Pool(2) as pool:
        print(sum(pool.map(square, range(100))))
    total = multiprocessing.Value("i", 0)
    workers = [multiprocessing.Process(target=add, args=(total,)) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    print(total.value)
    print(subprocess.run(["rev"], input="subprocess\n", capture_output=True, text=True, check=True).stdout)


def database():
    with tempfile.TemporaryDirectory() as folder:
        writer, reader = (sqlite3.connect(f"{folder}/db", timeout=0) for _ in range(2))
        print(writer.execute("PRAGMA journal_mode = WAL").fetchone())
        writer.execute("CREATE TABLE numbers(value)")
        writer.executemany("INSERT INTO numbers VALUES (?)", ((number,) for number in range(500)))
        print(reader.execute("SELECT count(*) FROM numbers").fetchone())
        writer.commit()
        print(reader.execute("SELECT sum(value) FROM numbers").fetchone())


def tls(certificate):
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(certificate)
    client = ssl.create_default_context(cafile=certificate)
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def echo():
            with server.wrap_socket(listener.accept()[0], server_side=True) as peer:
                peer.sendall(peer.recv(100).upper())

        threading.Thread(target=echo).start()
        with client.wrap_socket(socket.create_connection(listener.getsockname()), server_hostname="test") as peer:
            peer.sendall(b"over tls")
            print(peer.version(), peer.recv(100))


processes()
database()
tls(sys.argv[1])
