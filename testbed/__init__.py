"""What the benchmark and the interop suite share: outside programs, data sets and a sandbox.

Only the standard library is imported, so it can be used in any environment.
"""

from testbed import data
from testbed.binary import ROOT, bqferry
from testbed.cache import cache_folder, cached
from testbed.sandbox import Sandbox, SandboxError, sandbox
from testbed.venvs import Venv, venv

__all__ = [
    "ROOT",
    "Sandbox",
    "SandboxError",
    "Venv",
    "bqferry",
    "cache_folder",
    "cached",
    "data",
    "sandbox",
    "venv",
]
