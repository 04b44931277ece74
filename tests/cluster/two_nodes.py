"""A real Slurm on one machine: a controller and two nodes, which reach each other over TCP alone.

Each has its own namespaces for the network, the host name, processes and mounts, so that it can lose power.
"""

import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

from tests.launching import wait_until

ADDRESSES = {"head": "10.0.0.1", "node1": "10.0.0.2", "node2": "10.0.0.3"}  # with no route to anywhere else
NODES = ("node1", "node2")

# Each node claims 40 cores and 4 GPUs, which are empty device files.
CONFIGURATION = """
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthInfo=socket={home}/local/munge.socket,cred_expire=10
MessageTimeout=60
BatchStartTimeout=120
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/local/spool
SlurmctldPidFile={home}/local/slurmctld.pid
SlurmdPidFile={home}/local/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=2000
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
MailProg=/bin/true
GresTypes=gpu
NodeName=node[1-2] CPUs=40 RealMemory=100000 Gres=gpu:4
PartitionName=all Nodes=node[1-2] Default=YES State=UP
"""
BOOT = """
hostname {host}
mount --bind {home}/hosts /etc/hosts
mount -t tmpfs none /dev/shm
mount --bind {home}/{host} {home}/local
"""


class Cluster:
    def __init__(self, environment):
        self.home = Path(tempfile.mkdtemp(prefix="slurm-"))
        self.local = self.home / "local"  # a folder that every host has, and none shares
        self.environment = os.environ | environment | {"SLURM_CONF": str(self.home / "slurm.conf")}
        self.environment["UCX_TLS"] = "tcp,self"  # MPI would try shared memory, since the kernel is the same
        self._running, self._namespaces = {}, []

    def start(self):
        self._configure()
        self._connect()
        self._boot("head", "slurmctld -D")
        for node in NODES:
            self.power_on(node)

    def stop(self):
        for host in [*self._running]:
            self._kill(host)
        for namespace in self._namespaces:
            _ip("netns", "del", namespace)
        shutil.rmtree(self.home)

    def run(self, *words, cwd=None, env=None, check=True):
        """Runs a command on the controller's host."""
        return subprocess.run(
            self._on("head", 'exec "$@"', *words),
            env=self.environment | (env or {}),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=check,
            timeout=600,
        )

    def power_on(self, node):
        _ip("-n", self._namespace(node), "link", "set", "eth0", "up")
        self._boot(node, "slurmd -D")
        self.run("scontrol", "update", f"NodeName={node}", "State=RESUME", check=False)
        state = "sinfo", "-h", "-n", node, "-o", "%T"
        wait_until(lambda: self.run(*state, check=False).stdout.strip() in ("idle", "mixed"), 0.5)

    def power_off(self, node):
        """Cuts its cable first, so that the others hear nothing of its end."""
        _ip("-n", self._namespace(node), "link", "set", "eth0", "down")
        self._kill(node)
        # The controller would do so itself after SlurmdTimeout, but a short one would strike a busy machine.
        self.run("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=Not responding")

    def _configure(self):
        home = self.home
        home.chmod(0o755)
        (home / "slurm.conf").write_text(CONFIGURATION.format(home=home))
        (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (home / "gres.conf").write_text(f"Name=gpu File={home}/gpu[0-3] Flags=nvidia_gpu_env\n")
        hosts = {"localhost": "127.0.0.1"} | ADDRESSES
        (home / "hosts").write_text("".join(f"{address} {host}\n" for host, address in hosts.items()))
        for number, minor in enumerate((3, 5, 7, 9)):
            os.mknod(home / f"gpu{number}", stat.S_IFCHR | 0o600, os.makedev(1, minor))
        for folder in ("state", "local", *(f"{host}/spool" for host in ADDRESSES)):
            (home / folder).mkdir(parents=True)
        subprocess.run(["mungekey", "-c", "-k", home / "munge.key"], check=True)

    def _connect(self):
        """Plugs the nodes into a bridge on the controller's host."""
        head = self._namespace("head")
        for host, address in ADDRESSES.items():
            _ip("netns", "add", own := self._namespace(host))
            self._namespaces.append(own)
            if host == "head":
                _ip("-n", own, "link", "add", "eth0", "address", "02:00:00:00:00:01", "type", "bridge")
            else:
                _ip("-n", head, "link", "add", host, "type", "veth", "peer", "name", "eth0", "netns", own)
                _ip("-n", head, "link", "set", host, "master", "eth0", "up")
            _ip("-n", own, "address", "add", f"{address}/24", "dev", "eth0")
            for link in ("lo", "eth0"):
                _ip("-n", own, "link", "set", link, "up")

    def _boot(self, host, daemon):
        """When the first process of its namespace dies, the kernel kills all the others."""
        (booted := self.home / host / "booted").unlink(missing_ok=True)
        files = " ".join(f"--{kind}-file={self.local}/munge.{kind}" for kind in ("pid", "seed", "log"))
        munge = f"munged --force --socket={self.local}/munge.socket --key-file={self.home}/munge.key {files}"
        script = f"{munge}; touch {booted}; {daemon} & wait"
        command = self._on(host, script, unshared=("--pid", "--kill-child", "--mount-proc"))
        self._running[host] = subprocess.Popen(command, env=self.environment, stdin=subprocess.DEVNULL)
        wait_until(booted.exists)

    def _kill(self, host):
        process = self._running.pop(host)
        process.kill()
        process.wait()

    def _on(self, host, script, *words, unshared=()):
        inside = ["ip", "netns", "exec", self._namespace(host), "unshare", "--uts", "--mount", *unshared]
        return [
            *inside,
            "bash",
            "-ec",
            BOOT.format(host=host, home=self.home) + script,
            "-",
            *map(str, words),
        ]

    def _namespace(self, host):
        return f"hpcnas-{self.home.name}-{host}"


def _ip(*words):
    subprocess.run(["ip", *words], check=True)
