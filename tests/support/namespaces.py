"""Hosts made of Linux namespaces, joined by a bridge and by nothing else. Needs root."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

INTERFACE = "eth0"


def wait_until(condition, what, seconds=60):
    until = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < until, f"waited {seconds} s for {what}"
        time.sleep(0.05)
    return result


class Host:
    """A network namespace with a host name. It has no name on the machine, so none can linger."""

    def __init__(self, name, address=None):
        self.name, self.address = name, address
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline(), "cannot make a network namespace"
        self.pid = self._holder.pid
        self._namespace = Path(f"/proc/{self.pid}/ns/net").readlink()
        assert self._namespace != Path("/proc/self/ns/net").readlink()
        self.prefix = ["nsenter", f"--target={self.pid}", "--net", "--uts"]
        self.run("hostname", name)
        self.run("ip", "link", "set", "lo", "up")

    def run(self, *command):
        subprocess.run([*self.prefix, *command], check=True)

    def start(self, command, **options):
        return subprocess.Popen([*self.prefix, *map(str, command)], **options)

    def processes(self):
        """Command lines by process id, of all that was started here and still runs."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (folder / "ns/net").readlink() == self._namespace:
                    found[int(folder.name)] = (folder / "cmdline").read_text().replace("\0", " ")
        found.pop(self.pid, None)
        return found

    def kill(self):
        """As if its power had failed: no process gets to react to another's death."""
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in self.processes():
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

    def close(self):
        wait_until(lambda: self.kill() or not self.processes(), f"{self.name} to empty")
        self._holder.communicate()


class Network:
    def __init__(self):
        self.hosts = {}
        self._switch = Host("switch")
        self._switch.run("ip", "link", "add", "bridge0", "up", "type", "bridge")

    def add(self, name):
        host = self.hosts[name] = Host(name, f"10.77.0.{len(self.hosts) + 1}")
        peer = ("peer", "name", INTERFACE, "netns", str(host.pid))
        self._switch.run("ip", "link", "add", f"to-{name}", "type", "veth", *peer)
        self._switch.run("ip", "link", "set", f"to-{name}", "master", "bridge0", "up")
        host.run("ip", "address", "add", f"{host.address}/24", "dev", INTERFACE)
        host.run("ip", "link", "set", INTERFACE, "up")
        return host

    def cut(self, name):
        """Packets vanish, and neither side is told."""
        self._switch.run("ip", "link", "set", f"to-{name}", "nomaster")

    def close(self):
        for host in (*self.hosts.values(), self._switch):
            host.close()


@contextmanager
def network(*names):
    made = Network()
    try:
        for name in names:
            made.add(name)
        yield made
    finally:
        made.close()
