"""REST and gRPC over TLS, which OpenSSL ends in front of the sandbox."""

import asyncio
import contextlib
import ssl
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

from interop.tests.bed import Bed

NEW_KEY = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"


def certify(folder: Path) -> None:
    for arguments in [
        "-subj /CN=authority -keyout authority.key -out authority.pem",
        "-subj /CN=server -keyout server.key -out server.pem -CA authority.pem -CAkey authority.key"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ]:
        subprocess.run(
            f"{NEW_KEY} {arguments}".split(), cwd=folder, check=True, capture_output=True
        )


async def pour(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with contextlib.closing(sink), contextlib.suppress(OSError):
        while piece := await source.read(1 << 16):
            sink.write(piece)
            await sink.drain()


@contextlib.contextmanager
def tls_front(folder: Path, address: str, protocols: set[str]) -> Iterator[str]:
    """Yields its URL, and notes in `protocols` what each connection agreed on."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    context.set_alpn_protocols(["h2", "http/1.1"])
    host, port = address.split(":")

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        protocols.add(writer.get_extra_info("ssl_object").selected_alpn_protocol())
        back_reader, back_writer = await asyncio.open_connection(host, int(port))
        await asyncio.gather(pour(reader, back_writer), pour(back_reader, writer))

    with asyncio.Runner() as runner:
        server = runner.run(asyncio.start_server(relay, "127.0.0.1", 0, ssl=context))
        loop = runner.get_loop()
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            server.close()


def test_rows_travel_over_tls_to_a_trusted_server_only(bed: Bed, sandbox):
    certify(bed.folder)
    rows = [{"id": n} for n in range(3)]
    bed.write("in.jsonl", rows)
    protocols: set[str] = set()
    with tls_front(bed.folder, sandbox.address, protocols) as url:
        bed.environment |= {"BIGQUERY_STORAGE_EMULATOR_HOST": url, "BQFERRY_RETRY_TIME": "0.1"}
        bed.run("copy in.jsonl @t")
        assert "certificate" in bed.attempt("copy @t - --read-via storage").stderr
        bed.environment["BIGQUERY_EMULATOR_HOST"] = url
        assert "certificate" in bed.attempt("schema @t").stderr

        bed.environment["SSL_CERT_FILE"] = str(bed.folder / "authority.pem")
        bed.run("copy in.jsonl @t --mode overwrite --write-via storage")
        assert bed.printed("copy @t - --read-via storage") == rows
    assert protocols == {"h2", "http/1.1"}
