"""Serves librdkafka's mock cluster, and prints its brokers. When standard input closes, it reads
the topics named there and prints each message, with the partition that murmur2 gives its key.

`moving` moves the leaders all the time, and `failing` also takes brokers down. The other modes put
a proxy in front of each broker, for what the mock lacks:

- A SASL mechanism demands TLS and a sign-in, and leaves the CA certificate in `ca.pem`. `mutual`
  demands the certificate in `client.pem` instead.
- `strict` refuses large batches, and stores a batch once if it comes with sequence numbers.
  `throttling` also asks for pauses and loses replies, as a broker over its quota may.
  `holding` creates the file `held`, and stores nothing until that file is removed.
"""

import base64
import contextlib
import ctypes
import datetime
import itertools
import json
import socket
import ssl
import struct
import sys
import threading
import time
import urllib.parse
from collections.abc import Callable
from pathlib import Path
from unittest import mock as patching

import confluent_kafka
import scramp
import trustme
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
from botocore.credentials import EnvProvider
from confluent_kafka import Consumer, Producer, TopicPartition

BROKERS, PARTITIONS = (1, 2, 3), 4
UNKNOWN_TOPIC = 3
USER, PASSWORD = "writer", "hush, = é"
PRODUCE, HANDSHAKE, API_VERSIONS, AUTHENTICATE = 0, 17, 18, 36
MESSAGE_TOO_LARGE, MAX_BATCH_BYTES, PAUSE_MS = 10, 50_000, 100
UNSUPPORTED_MECHANISM, AUTHENTICATION_FAILED = 33, 58
CLOCK = threading.Lock()


class Mock:
    """The Python package has no binding for the cluster's controls."""

    def __init__(self) -> None:
        libraries = Path(confluent_kafka.__file__).parent.with_suffix(".libs")
        self.library = library = ctypes.CDLL(str(next(libraries.glob("librdkafka*"))))
        library.rd_kafka_new.restype = library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
        library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        library.rd_kafka_conf_new.restype = ctypes.c_void_p
        settings = ctypes.c_void_p(library.rd_kafka_conf_new())
        library.rd_kafka_conf_set(settings, b"log_level", b"0", None, 0)
        client = ctypes.c_void_p(library.rd_kafka_new(0, settings, None, 0))
        self.cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(client, len(BROKERS)))
        addresses = library.rd_kafka_mock_cluster_bootstraps(self.cluster).decode().split(",")
        self.ports = [int(address.split(":")[1]) for address in addresses]

    def do(self, command: str, *arguments: object) -> None:
        getattr(self.library, f"rd_kafka_mock_{command}")(self.cluster, *arguments)

    def advertise(self, ports: list[int]) -> str:
        for broker, port in zip(BROKERS, ports, strict=True):
            self.do("broker_set_host_port", broker, b"127.0.0.1", port)
        return ",".join(f"127.0.0.1:{port}" for port in ports)


def move_leaders(mock: Mock, done: threading.Event, fails: bool) -> None:
    for turn, broker in enumerate(itertools.cycle(BROKERS)):
        others = [other for other in BROKERS if other != broker]
        for partition in range(PARTITIONS):
            mock.do("partition_set_leader", b"out", partition, others[(turn + partition) % 2])
        if fails and turn % 2:
            mock.do("broker_set_down", broker)
        is_done = done.wait(0.15)
        mock.do("broker_set_up", broker)
        if is_done:
            return


def receive(connection: socket.socket) -> bytes:
    def exactly(count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := connection.recv(count - len(data))):
                raise ConnectionResetError
            data += more
        return data

    return exactly(int.from_bytes(exactly(4)))


def sized(data: bytes, width: int = 4) -> bytes:
    return len(data).to_bytes(width) + data


def with_sasl(reply: bytes) -> bytes:
    """Adds both calls to an ApiVersions reply. The mock refuses the later, compact versions."""
    error, count = struct.unpack_from(">hi", reply, 4)
    added = struct.pack(">i6h", count + 2, HANDSHAKE, 0, 1, AUTHENTICATE, 0, 0)
    return reply if error else reply[:6] + added + reply[10:]


def check_msk_token(token: str) -> None:
    """It must be what AWS's own signer makes at the same second."""

    def parts(token: str) -> tuple[str, dict[str, str]]:
        url, query = base64.urlsafe_b64decode(token + "==").decode().split("?")
        return url, dict(urllib.parse.parse_qsl(query)) | {"User-Agent": ""}

    signed_at = datetime.datetime.strptime(parts(token)[1]["X-Amz-Date"], "%Y%m%dT%H%M%S%z")
    keys = EnvProvider(
        {"AWS_ACCESS_KEY_ID": "dummy-access-key", "AWS_SECRET_ACCESS_KEY": "dummy-secret-key"}
    )
    with CLOCK, patching.patch("botocore.auth.get_current_datetime", lambda: signed_at):
        right, _ = MSKAuthTokenProvider.generate_auth_token_from_credentials_provider(
            "us-east-1", keys
        )
    if parts(token) != parts(right):
        raise PermissionError


class SignIn:
    def __init__(self, mechanism: str) -> None:
        self.mechanism, self.is_done, self.has_begun = mechanism, mechanism == "mutual", False
        if mechanism.startswith("SCRAM"):
            scram = scramp.ScramMechanism(mechanism)
            self.scram = scram.make_server({USER: scram.make_auth_info(PASSWORD)}.__getitem__)

    def handshake(self, body: bytes) -> bytes:
        offered = sized(self.mechanism.encode(), 2)
        return struct.pack(">hi", 0 if body == offered else UNSUPPORTED_MECHANISM, 1) + offered

    def authenticate(self, body: bytes) -> bytes:
        try:
            return struct.pack(">hh", 0, -1) + sized(self.step(body[4:].decode()).encode())
        except (scramp.ScramException, PermissionError):
            return struct.pack(">hhi", AUTHENTICATION_FAILED, -1, 0)

    def step(self, message: str) -> str:
        if self.mechanism == "OAUTHBEARER":
            check_msk_token(message.split("auth=Bearer ")[1].split("\1")[0])
            self.is_done = True
            return ""
        if self.mechanism == "PLAIN":
            if message.split("\0")[1:] != [USER, PASSWORD]:
                raise PermissionError
            self.is_done = True
            return ""
        if not self.has_begun:
            self.has_begun = True
            self.scram.set_client_first(message)
            return self.scram.get_server_first()
        self.scram.set_client_final(message)
        self.is_done = True
        return self.scram.get_server_final()


def serve_with_sign_in(plain: socket.socket, tls: ssl.SSLContext, port: int, mechanism: str) -> None:
    sign_in = SignIn(mechanism)
    with (
        contextlib.suppress(OSError),
        tls.wrap_socket(plain, server_side=True) as client,
        socket.create_connection(("127.0.0.1", port)) as broker,
    ):
        while True:
            request = receive(client)
            call, _, _, name_bytes = struct.unpack_from(">hhih", request)
            correlation, body = request[4:8], request[10 + max(name_bytes, 0) :]
            if call == HANDSHAKE:
                reply = correlation + sign_in.handshake(body)
            elif call == AUTHENTICATE:
                reply = correlation + sign_in.authenticate(body)
            elif call == API_VERSIONS or sign_in.is_done:
                broker.sendall(sized(request))
                reply = with_sasl(receive(broker)) if call == API_VERSIONS else receive(broker)
            else:
                return
            client.sendall(sized(reply))


def skip_varint(data: bytes, at: int) -> int:
    while data[at] & 0x80:
        at += 1
    return at + 1


class Log:
    """Adds size limits, deduplication and throttling to Produce, versions 9 and 10."""

    def __init__(self, mode: str) -> None:
        self.throttles, self.turns = mode == "throttling", itertools.count()
        self.holds, self.holding = mode == "holding", threading.Lock()
        self.replies: dict[bytes, bytes] = {}

    def hold_the_first(self) -> None:
        with self.holding:
            if self.holds:
                Path("held").touch()
                while Path("held").exists():
                    time.sleep(0.01)
                self.holds = False

    def produce(self, request: bytes, body_at: int, broker: socket.socket) -> bytes:
        # The tags, an empty transaction, the acks, the timeout, and then one topic with one batch.
        name_at = body_at + 9
        partition_at = name_at + request[name_at] + 1
        assert request[name_at - 1] == request[partition_at - 1] == 2
        batch = request[skip_varint(request, partition_at + 4) :]
        if len(batch) > MAX_BATCH_BYTES:
            answer = struct.pack(">h3q", MESSAGE_TOO_LARGE, -1, -1, -1) + b"\1\0\0\0"
            return b"\0" + request[name_at - 1 : partition_at + 4] + answer + bytes(5)
        # The producer's id, its epoch and the first sequence number.
        key = request[partition_at : partition_at + 4] + batch[43:57]
        if batch[43:51] == b"\xff" * 8 or key not in self.replies:
            broker.sendall(sized(request))
            self.replies[key] = receive(broker)[4:]
        if not self.throttles:
            return self.replies[key]
        if next(self.turns) % 7 == 3:
            raise ConnectionResetError
        time.sleep(PAUSE_MS / 1000)
        return self.replies[key][:-5] + struct.pack(">ib", PAUSE_MS, 0)

    def serve(self, client: socket.socket, port: int) -> None:
        broker = socket.create_connection(("127.0.0.1", port))
        with contextlib.suppress(OSError), client, broker:
            while True:
                request = receive(client)
                call, _, _, name_bytes = struct.unpack_from(">hhih", request)
                if call == PRODUCE:
                    self.hold_the_first()
                    reply = request[4:8] + self.produce(request, 10 + name_bytes, broker)
                else:
                    broker.sendall(sized(request))
                    reply = receive(broker)
                client.sendall(sized(reply))


def spawn(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def tls_for(mode: str) -> ssl.SSLContext:
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path("ca.pem")
    trustme.CA().cert_pem.write_to_path("other.pem")
    if mode == "mutual":
        authority.configure_trust(tls)
        tls.verify_mode = ssl.CERT_REQUIRED
        client = authority.issue_cert("writer.example")
        client.cert_chain_pems[0].write_to_path("client.pem")
        client.private_key_pem.write_to_path("client.key")
    return tls


def start_proxies(ports: list[int], mode: str) -> list[int]:
    log, tls = Log(mode), tls_for(mode)

    def accept(listener: socket.socket, port: int) -> None:
        while True:
            if mode in ("strict", "throttling", "holding"):
                spawn(log.serve, listener.accept()[0], port)
            else:
                spawn(serve_with_sign_in, listener.accept()[0], tls, port, mode)

    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in ports]
    for listener, port in zip(listeners, ports, strict=True):
        spawn(accept, listener, port)
    return [listener.getsockname()[1] for listener in listeners]


def consume(settings: dict[str, object], topics: list[str]) -> None:
    producer = Producer(settings | {"partitioner": "murmur2"})
    consumer = Consumer(
        settings | {"group.id": "g", "enable.partition.eof": True, "fetch.wait.max.ms": 10}
    )
    consumer.assign(
        [TopicPartition(*place, 0) for place in itertools.product(topics, range(PARTITIONS))]
    )
    ends = 0
    murmur2_partitions: dict[bytes, int] = {}
    while ends < len(topics) * PARTITIONS:
        message = consumer.poll(60)
        if message.error():
            ends += 1
            continue
        key = message.key()
        if key and key not in murmur2_partitions:
            producer.produce(
                "reference",
                key=key,
                on_delivery=lambda _, sent: murmur2_partitions.update({sent.key(): sent.partition()}),
            )
            producer.flush()
        origin = dict(message.headers())["penstock-origin"].decode()
        place = [message.topic(), message.partition(), murmur2_partitions.get(key)]
        print(json.dumps([message.value().decode(), *place, origin]))


def main(mode: str) -> None:
    mock, done = Mock(), threading.Event()
    mock.do("topic_create", b"out", PARTITIONS, len(BROKERS))
    mock.do("topic_set_error", b"missing", UNKNOWN_TOPIC)
    moves = mode in ("moving", "failing")
    brokers = mock.advertise(mock.ports if moves or mode == "plain" else start_proxies(mock.ports, mode))
    mover = spawn(move_leaders, mock, done, mode == "failing") if moves else None
    print(brokers, flush=True)
    topics = sys.stdin.read().split()
    done.set()
    if mover:
        mover.join()
    consume({"bootstrap.servers": mock.advertise(mock.ports), "log_level": 0}, topics)


if __name__ == "__main__":
    main(sys.argv[1])
