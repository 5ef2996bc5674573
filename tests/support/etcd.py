"""Real etcd clusters on loopback, set up and inspected with `etcdctl` and not with Saltern."""

import json
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

from saltern.node.etcd.client import Connection
from saltern_lab.artifacts import etcd_bin
from tests.support.certificates import Authority

OLD, NEW = "3.4.23", "3.5.16"
PATIENCE = 60

_ports_given = set()


def free_port():
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def eventually(attempt):
    """Return `attempt()` once it is true and no command in it fails."""
    end = time.monotonic() + PATIENCE
    while True:
        try:
            if outcome := attempt():
                return outcome
        except subprocess.CalledProcessError as error:
            outcome = error.stderr
        assert time.monotonic() < end, f"still {outcome!r} after {PATIENCE} s"
        time.sleep(0.1)


class Server:
    """One etcd process, which may not be started yet."""

    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name
        scheme = "https" if cluster.tls else "http"
        self.url = f"{scheme}://127.0.0.1:{free_port()}"
        self.peer_url = f"http://127.0.0.1:{free_port()}"
        self.advertised_url = self.url
        self.flags = {}
        self.process = None

    def start(self, initial_cluster=None, state="existing"):
        flags = {
            "name": self.name,
            "data-dir": self.cluster.directory / self.name,
            "listen-client-urls": self.url,
            "advertise-client-urls": self.advertised_url,
            "listen-peer-urls": self.peer_url,
            "initial-advertise-peer-urls": self.peer_url,
            "initial-cluster": initial_cluster or f"{self.name}={self.peer_url}",
            "initial-cluster-state": state,
            "logger": "zap",
            **self.flags,
        }
        if tls := self.cluster.tls:
            flags["client-cert-auth"] = "true"
            flags["trusted-ca-file"] = tls["ca_bundle"]
            flags["cert-file"], flags["key-file"] = tls["cert"], tls["key"]
        with (self.cluster.directory / f"{self.name}.log").open("ab") as log:
            command = [self.cluster.bin / "etcd", *(f"--{k}={v}" for k, v in flags.items())]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env={})

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def ctl(self, *arguments, stdin=None):
        options = {"cacert": "ca_bundle", "cert": "cert", "key": "key"} if self.cluster.tls else {}
        tls = [f"--{option}={self.cluster.tls[name]}" for option, name in options.items()]
        command = [self.cluster.bin / "etcdctl", f"--endpoints={self.url}", *tls, *arguments]
        return subprocess.run(
            command, input=stdin, env={}, check=True, capture_output=True, text=True, timeout=30
        ).stdout

    def status(self):
        return json.loads(self.ctl("endpoint", "status", "-w", "json"))[0]["Status"]

    def leads(self):
        status = self.status()
        return status.get("leader") == status["header"]["member_id"]

    def members(self):
        """The member list as this server has it: a role for each name, or else for the hex ID."""
        listed = json.loads(self.ctl("member", "list", "-w", "json"))["members"]
        return {
            m.get("name") or f"{m['ID']:x}": "learner" if m.get("isLearner") else "voter"
            for m in listed
        }

    def wait_until_serving(self):
        eventually(lambda: self.ctl("put", "ready", self.name))


class Cluster:
    """A context manager that runs the named members, and kills every server it made."""

    def __init__(self, directory, version, names=(), tls=False):
        self.directory = directory
        directory.mkdir(exist_ok=True)
        self.bin = etcd_bin(version)
        self.version = version
        self.tls = {}
        if tls:
            authority = Authority(directory / "pki")
            pair = authority.issue("etcd")
            self.tls = {"ca_bundle": authority.cert, "cert": pair.cert, "key": pair.key}
        self.servers = {}
        self.founders = [self[name] for name in names]

    def __getitem__(self, name):
        if name not in self.servers:
            self.servers[name] = Server(self, name)
        return self.servers[name]

    def __enter__(self):
        try:
            peers = ",".join(f"{server.name}={server.peer_url}" for server in self.founders)
            for server in self.founders:
                server.start(peers, state="new")
            self.settle()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for server in self.servers.values():
            server.kill()

    def settle(self):
        for server in self.founders:
            server.wait_until_serving()

    def arguments(self, *names):
        """Connection arguments for the named members, or for all the founders."""
        servers = [self[name] for name in names] or self.founders
        return {"endpoints": [server.url for server in servers], **self.tls}

    def connection(self, *names):
        return Connection(**self.arguments(*names))

    def leader(self):
        return eventually(lambda: next((s for s in self.founders if s.leads()), None))

    def followers(self):
        leader = self.leader()
        return [server for server in self.founders if server is not leader]


class Relay:
    """A stand-in for a bad network or an odd server, in front of a real etcd without TLS.

    `tamper(path, forward)` returns a status and a body, or None to hang up. `forward()` passes
    the request on and returns the real status and body.
    """

    def __init__(self, server):
        self.tamper = lambda path, forward: forward()
        relay = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))

                def forward():
                    with requests.Session() as session:
                        session.trust_env = False
                        real = session.post(server.url + self.path, body, timeout=PATIENCE)
                    return real.status_code, real.content

                if answer := relay.tamper(self.path, forward):
                    self.send_response(answer[0])
                    self.end_headers()
                    self.wfile.write(answer[1])

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = server.advertised_url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
