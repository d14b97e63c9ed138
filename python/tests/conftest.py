"""Each test has a folder and a service of its own. `pool` is two real sshd servers on loopback."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import command, wait_until


def pytest_collection_modifyitems(items):
    """The longest test goes first, so that the others run beside it."""
    items.sort(key=lambda item: "optuna" not in item.name)


@pytest.fixture(autouse=True)
def lab(tmp_path, monkeypatch):
    """The working folder, from which modules can be imported."""
    folder = tmp_path / "apart" / "lab"
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("GLEANER_HOME", str(folder.with_name("state")))
    monkeypatch.setenv("GLEANER_AWAY_FOLDER", str(folder))
    monkeypatch.delenv("GLEANER_SERVER", raising=False)
    known = set(sys.modules)
    yield folder
    for name in set(sys.modules) - known:
        if str(getattr(sys.modules[name], "__spec__", "")).count(str(folder)):
            del sys.modules[name]
    monkeypatch.delenv("GLEANER_SERVER", raising=False)
    for sweep in command("status")["sweeps"]:
        if sweep["ended"] is None:
            command("cancel", str(sweep["number"]))
    command("shutdown")


@dataclass
class Pool:
    root: Path

    @property
    def config(self):
        return self.root / "config"

    @property
    def options(self):
        """The hosts have a Python like this one, but none of its packages."""
        return {"hosts": ["1/ws1", "1/ws2"], "ssh_config": self.config, "python": sys._base_executable}

    def home(self, host):
        return self.root / host


@pytest.fixture
def pool(tmp_path, lab):
    """The hosts `ws1` and `ws2`. They see neither the lab, nor its state folder, nor this virtual environment."""
    pool = Pool(tmp_path / "pool")
    pool.root.mkdir()
    for key in ("client", "server"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", pool.root / key], check=True)
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    (pool.root / "known_hosts").write_text(f"pool {(pool.root / 'server.pub').read_text()}")
    servers = []
    try:
        config = "".join(f"Host {host}\n Port {_serve(pool, host, lab.parent, servers)}\n" for host in ("ws1", "ws2"))
        pool.config.write_text(
            f"{config}Host *\n HostName 127.0.0.1\n HostKeyAlias pool\n IdentityFile {pool.root}/client\n"
            f" IdentitiesOnly yes\n IdentityAgent none\n UserKnownHostsFile {pool.root}/known_hosts\n"
            " GlobalKnownHostsFile /dev/null\n"
        )
        yield pool
        command("shutdown")
    finally:
        for server in servers:
            server.kill()
            server.wait()
        # Built environments are read-only.
        subprocess.run(["chmod", "-R", "u+w", pool.root], stderr=subprocess.DEVNULL)


def _serve(pool, host, hidden, servers):
    """Starts a server, and gives its port."""
    home, settings, pid_file = pool.home(host), pool.root / f"{host}.conf", pool.root / f"{host}.pid"
    home.mkdir()
    # Hosts take packages from the same index and the same cache as this machine.
    passed = {name: value for name, value in os.environ.items() if name.startswith(("UV_", "SSL_CERT_"))}
    passed["UV_CACHE_DIR"] = subprocess.check_output(["uv", "cache", "dir"], text=True).strip()
    programs = [Path(sys._base_executable).parent, Path(shutil.which("uv")).parent, "/usr/bin", "/bin"]
    passed |= {"HOME": home, "PATH": ":".join(map(str, programs))}
    variables = " ".join(f'"{name}={value}"' for name, value in passed.items())
    mounts = " && ".join(f"mount -t tmpfs none {shlex.quote(str(path))}" for path in (hidden, sys.prefix))
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    as_user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    # Another test can take the port before sshd does, hence the tries.
    for _ in range(10):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        settings.write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {pool.root}/server\nPidFile {pid_file}\n"
            f"AuthorizedKeysFile {pool.root}/client.pub\nStrictModes no\nUsePAM no\nPasswordAuthentication no\n"
            f"KbdInteractiveAuthentication no\nSetEnv {variables}\nSubsystem sftp internal-sftp -d {home}\n"
        )
        script = f'{mounts} && exec setpriv --inh-caps=-all "$@"'
        words = ["unshare", *as_user, "--mount", "sh", "-c", script, "sh", sshd, "-D", "-f", settings]
        server = subprocess.Popen([*words, "-E", pool.root / f"{host}.log"], stdin=subprocess.DEVNULL, cwd="/")
        servers.append(server)
        wait_until("sshd listens or fails", lambda server=server: pid_file.exists() or server.poll() is not None)
        if pid_file.exists():
            return port
    pytest.fail(f"sshd does not start; see {pool.root}/{host}.log")
