"""As much of a Schema Registry as Confluent's serializers and a consumer call."""

import base64
import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote, urlsplit

from google.protobuf.descriptor_pb2 import FileDescriptorProto

from testbed.serving import HOST

USER_INFO = "reader:registry-secret"


class Registry:
    def __init__(self, proto_sources: Mapping[str, str]) -> None:
        self._proto_sources = proto_sources
        self._schemas: list[dict[str, Any]] = []
        self._subjects: dict[str, list[int]] = {}

    def answer(self, path: list[str], posted: dict[str, Any] | None) -> dict[str, Any]:
        """Raises `LookupError` for what it does not have."""
        match path, posted:
            case ["schemas", "ids", digits], None:
                return self._as_served(int(digits))
            case ["subjects", subject, "versions", version], None:
                return self._version(subject, int(version))
            case ((["subjects", subject] | ["subjects", subject, "versions"]), dict(schema)):
                if schema not in self._schemas:
                    self._schemas.append(schema)
                number, versions = self._schemas.index(schema) + 1, self._subjects.get(subject, [])
                self._subjects[subject] = list(dict.fromkeys([*versions, number]))
                return self._version(subject, self._subjects[subject].index(number) + 1)
        raise LookupError(path)

    def _version(self, subject: str, version: int) -> dict[str, Any]:
        number = self._subjects[subject][version - 1]
        return {"subject": subject, "version": version, "id": number, **self._as_served(number)}

    def _as_served(self, number: int) -> dict[str, Any]:
        schema = {name: value for name, value in self._schemas[number - 1].items() if value}
        if schema.get("schemaType") == "AVRO":
            del schema["schemaType"]
        if schema.get("schemaType") == "PROTOBUF":
            # The serializer registers a descriptor, and a registry serves it as source text.
            descriptor = FileDescriptorProto.FromString(base64.b64decode(schema["schema"]))
            schema["schema"] = self._proto_sources[descriptor.name]
        return schema


@contextmanager
def registry(proto_sources: Mapping[str, str] | None = None) -> Iterator[str]:
    """Yields its URL. It demands `USER_INFO`."""
    schemas = Registry(proto_sources or {})

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            path = [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]
            expected = f"Basic {base64.b64encode(USER_INFO.encode()).decode()}"
            if self.headers["Authorization"] != expected:
                return self._reply(401, {"error_code": 401, "message": "Unauthorized"})
            try:
                self._reply(200, schemas.answer(path, json.loads(body or "null")))
            except LookupError:
                self._reply(404, {"error_code": 40403, "message": "Schema not found"})

        do_POST = do_GET

        def _reply(self, status: int, body: object) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()
