"""The installed package as a process: its commands, signals, the GIL and forks."""

import json
import signal
import subprocess
import textwrap
from contextlib import contextmanager

import pytest

import testbed

SECONDS = 300
PRELUDE = """\
import bqferry, pyarrow as pa, sys
table = sys.argv[1]
rows = pa.table({"id": range(5)})
"""


@contextmanager
def started(bed, *command, **streams):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
    # A suite that runs in the background would hand down an ignored SIGINT.
    heed = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    options = {"cwd": bed.folder, "env": bed.environment, "text": True, "preexec_fn": heed}
    with subprocess.Popen(command, **pipes, **options) as child:
        try:
            yield child
        finally:
            child.kill()


def ended(child, stdin=None):
    stdout, stderr = child.communicate(stdin, timeout=SECONDS)
    return child.returncode, stdout, stderr


def script(bed, installed, code):
    code = PRELUDE + textwrap.dedent(code)
    return started(bed, installed.python, "-c", code, f"bq://{bed.id('t')}")


@pytest.fixture
def hold(sandbox):
    """Makes the sandbox hold a request, and returns a function that waits until it does."""

    def add(**fault):
        sandbox.call("POST", "/sandbox/faults", {"kind": "hold", **fault})
        return lambda: sandbox.call("GET", f"/sandbox/held?wait_seconds={SECONDS}")["held"]

    before = sandbox.settings()
    sandbox.settings(rows_per_reply=1, read_streams=1)
    yield add
    sandbox.settings(**{name: before[name] for name in ("rows_per_reply", "read_streams")})
    sandbox.call("DELETE", "/sandbox/faults")
    sandbox.call("POST", "/sandbox/release", {"drop": True})


@pytest.mark.parametrize(
    ("command", "code"),
    [
        (["bqferry", "--help"], 0),
        (["bqferry", "copy", "--nonsense"], 2),
        (["bqferry", "copy", b"missing-\xff.csv", "-"], 2),
        (["bqferry", "query", "SELECT '雪' AS a", "--json"], 0),
        (["target-bigquery", "--about", "--format", "json"], 0),
        (["source-bigquery", "spec"], 0),
    ],
)
def test_the_commands_are_the_binaries(bed, installed, command, code):
    outcomes = []
    for program in installed.program(command[0]), testbed.bqferry().with_name(command[0]):
        with started(bed, program, *command[1:]) as child:
            status, stdout, stderr = ended(child)
            outcomes.append((status, stdout, stderr.partition('"seconds"')[0]))
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][0] == code


def test_the_demo_runs(bed, installed):
    with started(bed, installed.python, "-m", "bqferry", "demo") as child:
        status, stdout, stderr = ended(child)
    assert (status, "90071992547409.93" in stdout) == (0, True), stderr


def test_the_singer_target_reads_stdin_and_prints_its_state(bed, installed):
    config = {"project": "interop", "dataset": bed.dataset, "denormalized": True}
    (bed.folder / "config.json").write_text(json.dumps(config))
    schema = {"type": "object", "properties": {"id": {"type": "integer"}}}
    messages = [
        {"type": "SCHEMA", "stream": "t", "key_properties": [], "schema": schema},
        {"type": "RECORD", "stream": "t", "record": {"id": 7}},
        {"type": "STATE", "value": {"seq": 1}},
    ]
    with started(bed, installed.program("target-bigquery"), "--config", "config.json") as child:
        status, stdout, stderr = ended(child, "".join(json.dumps(m) + "\n" for m in messages))
    assert (status, stdout) == (0, '{"seq": 1}\n'), stderr
    assert [row["id"] for row in bed.rows("t")] == [7]


def test_a_closed_pipe_ends_a_command_quietly(bed, installed):
    with started(bed, installed.program("bqferry"), "query", "SELECT 1 AS a") as child:
        child.stdout.close()
        assert (child.wait(SECONDS), child.stderr.read()) == (0, "")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_a_command_clean_up(bed, installed, hold, number):
    held = hold(operation="job.query")
    with started(bed, installed.program("bqferry"), "query", "SELECT 1") as child:
        assert held()
        child.send_signal(number)
        status, _, stderr = ended(child)
    assert (status, "error: interrupted" in stderr, "Traceback" in stderr) == (1, True, False)


def test_ctrl_c_kills_a_command_that_has_nothing_to_clean_up(bed, installed, hold):
    held = hold(operation="tables.list")
    with started(bed, installed.program("bqferry"), "ls", f"bq://interop/{bed.dataset}") as child:
        assert held()
        child.send_signal(signal.SIGINT)
        assert ended(child) == (-signal.SIGINT, "", "")


@pytest.mark.parametrize(
    ("call", "fault"),
    [
        ("bqferry.query('SELECT 1')", {"operation": "job.query"}),
        ("bqferry.read(table).to_arrow()", {"operation": "ReadRows", "after_messages": 2}),
        ("bqferry.read(table).to_polars()", {"operation": "ReadRows", "after_messages": 2}),
        (
            "bqferry.write(rows, table, mode='overwrite', write_via='storage')",
            {"operation": "AppendRows"},
        ),
    ],
)
def test_other_threads_run_and_ctrl_c_raises(bed, installed, hold, call, fault):
    bed.write("t.jsonl", [{"id": n} for n in range(10, 15)])
    bed.run("copy t.jsonl @t")
    held = hold(**fault)
    code = f"""
        import threading, polars
        threading.Thread(target=lambda: print(input(), flush=True), daemon=True).start()
        try:
            {call}
        except KeyboardInterrupt:
            print("caught")
    """
    with script(bed, installed, code) as child:
        assert held()
        print("echo", file=child.stdin, flush=True)
        assert child.stdout.readline() == "echo\n"
        child.send_signal(signal.SIGINT)
        status, stdout, stderr = ended(child)
    assert (status, stdout) == (0, "caught\n"), stderr
    assert (bed.tables(), [row["id"] for row in bed.rows("t")]) == (["t"], [10, 11, 12, 13, 14])


def test_a_forked_process_is_told_and_does_not_hang(bed, installed):
    code = """
        import os
        bqferry.write(rows, table)
        unread = bqferry.read(table)
        if os.fork():
            os.wait()
        else:
            try:
                bqferry.read(table)
            except bqferry.InvalidError as error:
                print(error.remedy, flush=True)
            del unread
            os._exit(0)
    """
    with script(bed, installed, code) as child:
        status, stdout, stderr = ended(child)
    assert (status, "`spawn`" in stdout) == (0, True), stderr


def test_the_stubs_ship_and_name_all_of_the_module(bqferry, installed):
    package = installed.site_packages / "bqferry"
    stubs = {}
    exec((package / "_native.pyi").read_text(), stubs)
    assert (package / "py.typed").exists()
    for name in set(bqferry._native.__all__) - {"VERSION"}:
        public = lambda thing: {key for key in dir(thing) if not key.startswith("_")}  # noqa: E731
        assert public(stubs[name]) == public(getattr(bqferry._native, name)), name
