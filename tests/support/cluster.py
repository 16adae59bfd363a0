"""A real Ray cluster on loopback, which asks nothing of the world outside.

Left alone, Ray finds its own address by a socket towards a public name server, and its head asks the clouds'
metadata services where it runs and reports that usage statistics are off. ``environment`` stops all three.
"""

import ipaddress
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

from tests.support.needs import missing
from tests.support.peers import HOST, free_port

# In each Python process: note and refuse any address but loopback, and let a test hold conversions back.
SITE = """
import os, sys, time

HOME = os.path.dirname(__file__)

def watch(event, arguments):
    host = None
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event == "tempfile.mkdtemp" and sys._getframe(3).f_code.co_name == "_engine":
        with open(os.path.join(HOME, "converting"), "a") as log:
            print(os.environ["TEST_WORKER"], len(sys.modules["ray"].get_gpu_ids()), file=log)
        while os.path.exists(os.path.join(HOME, "hold-" + os.environ.get("TEST_WORKER", ""))):
            time.sleep(0.05)
    if host not in (None, "", "127.0.0.1", "::1", "localhost", os.uname().nodename):
        with open(os.path.join(HOME, "outside"), "a") as log:
            print(event, host, sys.argv[0], file=log)
        raise OSError("only loopback in tests")

sys.addaudithook(watch)
"""

# Ray's own way to run several machines' processes on one.
STARTER = """
import json, os, sys
from ray.cluster_utils import Cluster

cluster = Cluster(shutdown_at_exit=False)
for name, options in map(json.loads, sys.stdin):
    os.environ["TEST_WORKER"] = name
    node = cluster.add_node(wait=False, **options)
    print("started", *(one.process.pid for kind in node.all_processes.values() for one in kind), flush=True)
"""


class Cluster:
    """Nothing runs until `start_head`."""

    def __init__(self):
        if not find_spec("ray"):
            missing('needs Ray: pip install ".[ray]"')
        self.home = Path(tempfile.mkdtemp(prefix="ray"))  # short, since it holds Unix sockets
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"
        self._machines, self._starter = {}, None
        (self.home / "sitecustomize.py").write_text(SITE)
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")  # with one, it asks no metadata service
        self.environment = {
            "HOME": str(self.home),
            "PYTHONPATH": str(self.home),
            "RAY_TMPDIR": str(self.home),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: its own address is loopback
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "off",
            "RAY_enable_worker_prestart": "0",
            "RAY_worker_niceness": "0",  # or other tests would starve them
            "RAY_health_check_period_ms": "1000",
        }

    def start_head(self):
        self._starter = psutil.Popen(
            [sys.executable, "-c", STARTER],
            env=os.environ | self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._start("head", num_cpus=0, gcs_server_port=self.port, include_dashboard=False, no_monitor=True)

    def start_worker(self, name, gpus=0):
        self._start(name, num_cpus=1, num_gpus=gpus)

    def _start(self, name, **options):
        options |= {"node_ip_address": HOST, "include_log_monitor": False}
        options |= {"resources": {"TPU": 0}}  # where it finds one, it asks a metadata service about it
        print(json.dumps([name, options]), file=self._starter.stdin, flush=True)
        started = next(line for line in self._starter.stdout if line.startswith("started"))
        self._machines[name] = [psutil.Process(int(pid)) for pid in started.split()[1:]]

    def hold(self, name):
        """The worker takes a task, and never finishes it."""
        (self.home / f"hold-{name}").touch()

    def have_converted(self):
        """Each worker that has begun a task, with the number of GPUs that Ray gave it for that."""
        log = self.home / "converting"
        return dict(map(str.split, log.read_text().splitlines())) if log.exists() else {}

    def kill(self, name):
        _kill(self._machines.pop(name))

    def outside(self):
        """Each address beyond loopback that a process has asked for, listens on or is connected to."""
        log = self.home / "outside"
        found = log.read_text().splitlines() if log.exists() else []
        for process in self._starter.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                ends = [end for one in process.net_connections() for end in (one.laddr, one.raddr) if end]
                found += [f"{process.name()} {end}" for end in ends if not _is_loopback(end.ip)]
        return found

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self._starter:
            _kill([self._starter, *(one for machine in self._machines.values() for one in machine)])
            with suppress(ProcessLookupError):  # what a machine that failed to start has left
                os.killpg(self._starter.pid, signal.SIGKILL)
            self._starter.communicate()
        shutil.rmtree(self.home, ignore_errors=True)


def _kill(processes):
    everyone = list(processes)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            everyone += process.children(recursive=True)
    for process in everyone:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _is_loopback(address):
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
