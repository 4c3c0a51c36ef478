"""Tells a group the mean of their numbers, such as salaries, and tells nobody a single one.

The group is the certificates in clients.pem. Each member sends a whole number with POST, once.
GET gives the mean when all have.
"""

import re
import ssl
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Lock

CLIENTS = Path("/app/clients.pem")
# The host sees each request's size, so every number has this many digits.
DIGITS = 18

members = {ssl.PEM_cert_to_DER_cert(text) for text in re.findall(f"(?s){ssl.PEM_HEADER}.*?{ssl.PEM_FOOTER}", CLIENTS.read_text())}
numbers: dict[bytes, int] = {}
lock = Lock()


class Handler(BaseHTTPRequestHandler):
    timeout = 60

    def handle(self) -> None:
        self.connection.do_handshake()
        self.member = self.connection.getpeercert(binary_form=True)
        # TLS would also accept a certificate that a member's own has signed.
        if self.member in members:
            super().handle()

    def do_POST(self) -> None:
        body = self.rfile.read(DIGITS) if self.headers.get("Content-Length") == str(DIGITS) else b""
        # The host can cut a connection, and so a number.
        if not body.isdigit() or len(body) != DIGITS:
            return self.reply(HTTPStatus.BAD_REQUEST, f"Send a whole number, padded to {DIGITS} digits.")
        with lock:
            is_first = self.member not in numbers
            numbers.setdefault(self.member, int(body))
        # Two means that differ in one member's number would show more than one does.
        if is_first:
            self.reply(HTTPStatus.OK, "Counted.")
        else:
            self.reply(HTTPStatus.CONFLICT, "You have sent your number already.")

    def do_GET(self) -> None:
        if missing := len(members) - len(numbers):
            self.reply(HTTPStatus.CONFLICT, f"Waiting for {missing} of {len(members)}.")
        else:
            self.reply(HTTPStatus.OK, f"{sum(numbers.values()) / len(numbers):.2f}")

    def reply(self, status: HTTPStatus, text: str) -> None:
        # The host sees each reply's size, which must not tell the mean's.
        body = f"{text:<47}\n".encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=CLIENTS)
context.minimum_version = ssl.TLSVersion.TLSv1_3
context.verify_mode = ssl.CERT_REQUIRED
context.load_cert_chain("/run/tls/certificate.pem", "/run/tls/key.pem")

server = ThreadingHTTPServer(("", 8443), Handler)
# Each handshake is left to its own thread, so that a silent client holds up no other.
server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()
