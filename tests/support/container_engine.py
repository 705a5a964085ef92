"""A real Podman in mount, pid and network namespaces of its own, with an image that needs no download."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil

from harness import until

_SETTINGS = """[containers]
cgroups = "disabled"
netns = "none"
default_ulimits = []
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
[network]
network_config_dir = "/run/networks"
"""
_SERVE = """set -e
ip link set lo up
mkdir -p /var/lib/containers /var/lib/cni
for folder in /run /var/lib/containers /var/lib/cni /dev/shm; do mount -t tmpfs none $folder; done
mount -t cgroup2 -o ro none /sys/fs/cgroup
tar -c -C image . | podman import --quiet - box >/dev/null
podman system service --time 0 "$1" &
wait
"""


class Podman:
    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="engine-"))  # a socket's path must be short
        (tools := self._folder / "image/bin").mkdir(parents=True)
        shutil.copy(shutil.which("busybox"), tools)
        for name in ("sh", "sleep", "date", "httpd"):
            (tools / name).symlink_to("busybox")
        (self._folder / "containers.conf").write_text(_SETTINGS)
        self.url = f"unix://{self._folder}/engine.sock"
        self.env = {"CONTAINERS_CONF": str(self._folder / "containers.conf")}
        self._env = self.env | {"PATH": os.environ["PATH"], "HOME": str(self._folder)}
        namespaces = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        self._process = subprocess.Popen(
            [*namespaces, "sh", "-c", _SERVE, "sh", self.url], cwd=self._folder, env=self._env
        )
        until(lambda: self._process.poll() is not None or (self._folder / "engine.sock").exists())
        assert self._process.poll() is None, "Podman did not start"
        (self._first,) = psutil.Process(self._process.pid).children()
        return self

    def __exit__(self, *_):
        self._first.kill()  # and with it, all in its namespace
        self._process.wait()
        shutil.rmtree(self._folder)

    def inside(self, folder):
        """What to put before a command, to run it beside the engine."""
        return ["nsenter", "--target", str(self._first.pid), "--mount", "--net", "--pid", "env", f"--chdir={folder}"]

    def __call__(self, *arguments):
        argv = [*self.inside("/"), "podman", *map(str, arguments)]
        return subprocess.run(argv, env=self._env, check=True, stdout=subprocess.PIPE, text=True).stdout

    def states(self):
        return dict(line.split()[:2] for line in self("ps", "--all", "--format", "{{.Names}} {{.Status}}").splitlines())
