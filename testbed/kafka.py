"""Apache Kafka's broker and Connect worker, with Debezium, from the jars in `java/pom.xml`."""

import hashlib
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from testbed.cache import cached
from testbed.serving import HOST, free_ports, program, serving

SOURCES = Path(__file__).with_name("java")
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m")
SINK = "FileSink"
JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"

Settings = Mapping[str, object]


def java(main: str, *arguments: str | Path, flags: Sequence[str] = QUICK_START) -> list[str]:
    """The command that runs a class."""
    installed = _installed()
    path = f"{installed / 'jars'}/*:{installed / 'classes'}"
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return [jdk("java"), *flags, quiet, "-cp", path, main, *map(str, arguments)]


def jdk(tool: str) -> str:
    return program(tool, "Kafka needs a JDK, 25 or newer; install one")


def _installed() -> Path:
    pom, sink = SOURCES / "pom.xml", SOURCES / f"{SINK}.java"

    def install(folder: Path) -> None:
        mvn = program("mvn", "Kafka's jars are installed with Maven; install it")
        copy = [mvn, "--batch-mode", "--quiet", "--file", str(pom), COPY_JARS]
        environment = {"MAVEN_OPTS": " ".join(QUICK_START)} | dict(os.environ)
        subprocess.run([*copy, f"-DoutputDirectory={folder / 'jars'}"], check=True, env=environment)
        options = ["-proc:none", "-cp", f"{folder / 'jars'}/*", "-d", str(folder / "classes")]
        subprocess.run([jdk("javac"), *options, sink], check=True)
        services = folder / "classes" / "META-INF" / "services"
        services.mkdir(parents=True)
        (services / "org.apache.kafka.connect.sink.SinkConnector").write_text(SINK)

    version = hashlib.sha256(pom.read_bytes() + sink.read_bytes()).hexdigest()[:12]
    return cached(f"tools/kafka-{version}", install)


def properties(path: Path, settings: Settings) -> Path:
    """Writes a .properties file."""
    lines = (f"{name}={value}".replace("\\", r"\\") for name, value in settings.items())
    path.write_text("".join(line.replace("\n", "\\\n") + "\n" for line in lines))
    return path


@contextmanager
def broker(
    folder: Path,
    protocols: Sequence[str] = (),
    settings: Settings | None = None,
    storage_options: Sequence[str] = (),
) -> Iterator[dict[str, str]]:
    """One KRaft node. Yields the address of PLAINTEXT and of each of the other `protocols`."""
    controller, *ports = free_ports(2 + len(protocols))
    names = ["PLAINTEXT", *protocols]
    addresses = {name: f"{HOST}:{port}" for name, port in zip(names, ports, strict=True)}
    listeners = ",".join(f"{name}://{address}" for name, address in addresses.items())
    usual = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{HOST}:{controller}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"{listeners},CONTROLLER://{HOST}:{controller}",
        "advertised.listeners": listeners,
        "listener.security.protocol.map": ",".join(
            ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in names)]
        ),
        "log.dirs": folder / "data",
        "log.cleaner.dedupe.buffer.size": 2 << 20,
        "log.index.size.max.bytes": 1 << 20,
        # Records with old timestamps must stay.
        "log.retention.ms": -1,
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 1000,
        # A starved node must not fence itself.
        "broker.session.timeout.ms": 120_000,
    }
    file = properties(folder / "server.properties", {**usual, **(settings or {})})
    storage = ["format", "--cluster-id", "YnFmZXJyeS10ZXN0LWJlZA", "--config", str(file)]
    command = java("kafka.tools.StorageTool", *storage, *storage_options)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    with serving(java("kafka.Kafka", file), ports[0], folder, dict(os.environ)):
        yield addresses


def worker_file(folder: Path, brokers: str, port: int = 0, **more: object) -> Path:
    """The settings of a standalone Connect worker."""
    settings = {
        "bootstrap.servers": brokers,
        "listeners": f"http://{HOST}:{port}",
        "key.converter": JSON_CONVERTER,
        "value.converter": JSON_CONVERTER,
        "offset.storage.file.filename": folder / "source-offsets",
        "offset.flush.interval.ms": 200,
        "plugin.discovery": "service_load",
    }
    return properties(folder / "worker.properties", settings | more)


def worker(*files: Path, flags: Sequence[str] = QUICK_START) -> list[str]:
    """The command of a Connect worker, given its own file and those of its connectors."""
    return java("org.apache.kafka.connect.cli.ConnectStandalone", *files, flags=flags)
