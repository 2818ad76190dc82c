"""Real servers, each in a process of its own on loopback."""

import contextlib
import http.client
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from .conftest import REPOSITORY


class Server:
    def __init__(self, process):
        self.process, self.log = process, ""
        ports = self.wait_for(r"Listening on http://(\S+):(\d+).*:(\d+)")
        self.host, self.port, self.grpc_port = ports[1], int(ports[2]), int(ports[3])

    def wait_for(self, pattern):
        while not (found := re.search(pattern, self.log)):
            self.log += (line := self.process.stdout.readline())
            assert line, self.log
        return found

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def call(self, path, body=None, type_=None, **headers):
        """The status and the answer. A body that is not bytes is sent as JSON."""
        if not isinstance(body, bytes | None):
            body, type_ = json.dumps(body).encode(), type_ or "application/json"
        headers |= {"Content-Type": type_} if type_ else {}
        with contextlib.closing(self.connect()) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            text = response.read().decode()
        is_json = response.headers["content-type"] == "application/json"
        return response.status, json.loads(text) if is_json else text

    def rows(self, *arguments, **headers):
        status, answer = self.call(*arguments, **headers)
        assert status == 200, answer
        return answer

    def metric(self, name, **labels):
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.rows("/metrics"))
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def stop(self):
        """The exit code. `log` is then complete."""
        self.process.send_signal(signal.SIGTERM)
        self.log += self.process.stdout.read()
        return self.process.wait(60)


@contextlib.contextmanager
def serving(package, model, folder, *flags, is_warm=True):
    model.save(checkpoint := folder / "served.safetensors")
    above = Path(package.__file__).parents[package.__name__.count(".") + 1]
    arguments = ["serve", "-m", checkpoint, "--port", 0, *flags]
    env = {"PYTHONPATH": f"{above}{os.pathsep}{REPOSITORY}"}
    with started(["-m", package.__name__, *arguments], folder, env) as server:
        server.wait_for("Ready" if is_warm else "")
        yield server


@contextlib.contextmanager
def started(arguments, folder, env):
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env=os.environ | env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield Server(process)
        finally:
            process.kill()


def alike(got, wanted):
    """Equal as JSON, but for the rounding that comes with the size of a batch."""
    if isinstance(wanted, float):
        return abs(got - wanted) <= 1e-4 * max(1, abs(wanted))
    if isinstance(wanted, dict):
        return [*got] == [*wanted] and all(alike(got[k], wanted[k]) for k in wanted)
    if isinstance(wanted, list):
        return len(got) == len(wanted) and all(map(alike, got, wanted))
    return got == wanted
