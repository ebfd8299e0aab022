"""A Java client's TLS and SASL settings work unchanged, with the stores that keytool makes."""

import subprocess

import pytest

from interop.kafka_servers import LOGIN, PASSWORD, USER, openssl, self_signed
from interop.tests import kafka
from interop.tests.kafka import SCHEMALESS, Sink, connector, produce
from testbed.kafka import jdk, properties

STORE_PASSWORD = "store-secret"


def trust_store(broker, folder, kind: str) -> dict:
    path = folder / "truststore.jks"
    command = [jdk("keytool"), "-importcert", "-noprompt", "-file", broker.certificate]
    command += ["-keystore", path, "-storetype", kind, "-storepass", STORE_PASSWORD]
    subprocess.run(command, check=True, capture_output=True)
    return {"ssl.truststore.location": path, "ssl.truststore.password": STORE_PASSWORD}


def pkcs12(broker, folder) -> dict:
    path = folder / "client.p12"
    pair = ["-in", broker.certificate, "-inkey", broker.key]
    openssl("pkcs12", "-export", *pair, "-out", path, "-passout", f"pass:{STORE_PASSWORD}")
    return trust_store(broker, folder, "PKCS12") | {
        "security.protocol": "SSL",
        "ssl.keystore.type": "PKCS12",
        "ssl.keystore.location": path,
        "ssl.keystore.password": STORE_PASSWORD,
        "ssl.key.password": STORE_PASSWORD,
    }


def inline_pem(broker, _) -> dict:
    return {
        "security.protocol": "SSL",
        "ssl.truststore.certificates": broker.certificate.read_text().strip(),
        "ssl.keystore.certificate.chain": broker.certificate.read_text().strip(),
        "ssl.keystore.key": broker.key.read_text().strip(),
    }


def pem_files(broker, folder) -> dict:
    (folder / "client.pem").write_text(broker.key.read_text() + broker.certificate.read_text())
    return {
        "security.protocol": "SSL",
        "ssl.truststore.location": broker.certificate,
        "ssl.keystore.location": folder / "client.pem",
    }


def sasl(broker, mechanism: str, module: str, password: str = PASSWORD) -> dict:
    return {
        "security.protocol": "SASL_SSL",
        "ssl.truststore.location": broker.certificate,
        "sasl.mechanism": mechanism,
        "sasl.jaas.config": f'{LOGIN}.{module} required \nusername="{USER}" password="{password}";',
    }


def plain_with_jks(broker, folder) -> dict:
    return sasl(broker, "PLAIN", "plain.PlainLoginModule") | trust_store(broker, folder, "JKS")


def scram(broker, _) -> dict:
    return sasl(broker, "SCRAM-SHA-512", "scram.ScramLoginModule")


def wrong_password(broker, _) -> dict:
    return sasl(broker, "PLAIN", "plain.PlainLoginModule", f"not-{PASSWORD}")


def unknown_authority(broker, folder) -> dict:
    self_signed(folder / "other.pem", folder / "other.key")
    return scram(broker, folder) | {"ssl.truststore.location": folder / "other.pem"}


def start(bed, broker, client_settings) -> tuple[Sink, str]:
    settings, topic = client_settings(broker, bed.folder), kafka.new_topic(broker, "secure")
    produce(broker, topic, [{"value": {"id": 1}}])
    worker = {f"consumer.{name}": value for name, value in settings.items()}
    worker["bootstrap.servers"] = broker.addresses[settings["security.protocol"]]
    file = properties(bed.folder / "worker.properties", worker)
    return Sink(bed, file, connector(bed, topic, SCHEMALESS)), topic


@pytest.mark.parametrize("settings", [pkcs12, inline_pem, pem_files, plain_with_jks, scram])
def test_records_arrive(bed, broker, settings):
    sink, topic = start(bed, broker, settings)
    with sink:
        sink.until(lambda: kafka.count(bed, topic))
        sink.drain()
    assert bed.rows(topic) == [{"id": 1}]


@pytest.mark.parametrize(
    "settings, cause", [(wrong_password, "authentication"), (unknown_authority, "certificate")]
)
def test_a_refused_connection_is_explained(bed, broker, settings, cause):
    sink, topic = start(bed, broker, settings)
    with sink:
        kafka.wait_for(lambda: cause in str(sink.task(topic)).lower(), lambda: sink.log)
        assert PASSWORD not in str(sink.task(topic)) + sink.log
    assert bed.tables() == []
