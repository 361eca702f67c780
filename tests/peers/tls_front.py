"""Terminates TLS for a local port, and prints its own address. It writes its CA to `ca.pem`, a
client's certificate and key to `client.pem` and `client.key`, and untrusted ones to `other.*`.

`mutual` demands the client's certificate. `proxy` is an HTTPS proxy that stands in for whichever
host is asked for, so that the SDK addresses the local server as it would AWS itself.
"""

import asyncio
import contextlib
import functools
import ssl
import sys

import trustme

AUTHORITY = trustme.CA()


@functools.cache
def context_for(host: str, mode: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    AUTHORITY.issue_cert(host).configure_cert(context)
    if mode == "mutual":
        AUTHORITY.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


async def serve(mode: str, port: int) -> None:
    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, asyncio.IncompleteReadError):
            if mode == "proxy":
                host = (await reader.readuntil(b"\r\n\r\n")).split()[1].split(b":")[0].decode()
                context = context_for(host, mode)
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                await writer.start_tls(context)
            replies, requests = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(copy(reader, requests), copy(replies, writer))

    tls = None if mode == "proxy" else context_for("127.0.0.1", mode)
    server = await asyncio.start_server(connect, "127.0.0.1", 0, ssl=tls)
    print(f"127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


def main(mode: str, port: int) -> None:
    AUTHORITY.cert_pem.write_to_path("ca.pem")
    for name, authority in (("client", AUTHORITY), ("other", trustme.CA())):
        certificate = authority.issue_cert("writer.example")
        certificate.cert_chain_pems[0].write_to_path(f"{name}.pem")
        certificate.private_key_pem.write_to_path(f"{name}.key")
    asyncio.run(serve(mode, port))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
