"""The Airbyte source, as the platform runs it for a full refresh."""

import json
import shutil
import socket
import time
from dataclasses import replace

from bench.lab import Command, Job


def read(job: Job) -> Command:
    project, dataset, table = job.source.split(".")
    config, catalog = job.folder / "config.json", job.folder / "catalog.json"
    config.write_text(json.dumps({"project_id": project, "dataset_id": dataset}))
    discover = job.lab.bqferry("airbyte", "discover", "--config", config)
    job.lab.run(replace(discover, stdout=catalog))
    offered = json.loads(catalog.read_text())["catalog"]["streams"]
    chosen = [{"stream": s, "sync_mode": "full_refresh"} for s in offered if s["name"] == table]
    catalog.write_text(json.dumps({"streams": chosen}))
    command = job.lab.bqferry("airbyte", "read", "--config", config, "--catalog", catalog)
    return replace(command, stdout=job.output("airbyte"))


def read_on_a_socket(job: Job) -> Command:
    path = job.folder / "records.sock"

    def drain() -> None:
        with socket.socket(socket.AF_UNIX) as channel, job.output("airbyte").open("wb") as out:
            deadline = time.monotonic() + 30
            while channel.connect_ex(str(path)) and time.monotonic() < deadline:
                time.sleep(0.002)
            shutil.copyfileobj(channel.makefile("rb"), out, 1 << 20)

    variables = {"DATA_CHANNEL_MEDIUM": "SOCKET", "DATA_CHANNEL_SOCKET_PATHS": str(path)}
    return replace(read(job), stdout=None, variables=variables, beside=drain)
