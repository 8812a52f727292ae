"""The pool between users, and between containers that share only the socket's folder."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from servers import ROOT, Sidecar

# Numbers that need no account.
SERVER, FIRST, SECOND, GROUP = 61001, 61002, 61003, 61000
CONTAINER = ["unshare", "--mount", "--ipc", "--net", "--pid", "--fork"]

EXCHANGE = """
import sys, kvkeep
from servers import MIB, Chain
client = kvkeep.Client(sys.argv[1], deadline=60)
client.ping()
print(Chain("shared", 3, MIB).count_in(client), end=" ")
print(Chain("shared", 3, MIB).put_in(client).count_in(client))
"""

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be other users")


def as_user(user, *groups):
    joined = f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"
    return ["setpriv", f"--reuid={user}", f"--regid={user}", joined]


@pytest.fixture
def folder(programs, cleanup):
    """A served folder that all can enter, with copies of what the users run."""
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    shutil.copy(programs / "kvkeep", folder / "server")
    shutil.copytree(ROOT / "python/kvkeep", folder / "kvkeep")
    shutil.copy(Path(__file__).with_name("servers.py"), folder)
    (folder / "run").mkdir()
    subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
    subprocess.run(["chown", "-R", str(SERVER), folder], check=True)
    flags = ["--dram", "16MiB", "--disk", "16MiB", "--group", GROUP]
    flags += ["--listen", f"unix:{folder}/run/sidecar.sock"]
    sidecar = Sidecar(folder / "server", folder / "store", flags, as_user(SERVER, GROUP))
    cleanup.callback(sidecar.end)
    return folder


def exchange(folder, launcher, socket="run/sidecar.sock"):
    command = [*launcher, sys.executable, "-c", EXCHANGE, f"unix:{folder}/{socket}"]
    environment = {"PATH": os.environ["PATH"]}
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )
    return done.stdout.strip() or done.stderr


def test_the_group_shares_the_pool_and_nobody_else_reaches_it(folder):
    assert exchange(folder, as_user(FIRST, GROUP)) == "0 3"
    assert exchange(folder, as_user(SECOND, GROUP)) == "3 3"
    assert "Permission denied" in exchange(folder, as_user(SECOND))
    assert "Permission denied" in exchange(folder, as_user(FIRST, GROUP), "store/sidecar.sock")


def test_a_container_needs_only_the_folder_of_the_socket(folder):
    if subprocess.run([*CONTAINER, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("this system allows no namespaces")
    hide = "mount -t proc proc /proc && mount -t tmpfs none /dev/shm && mount -t tmpfs none store"
    contained = [*CONTAINER, "sh", "-c", f'{hide} && exec "$@"', "sh"]
    assert exchange(folder, [*contained, *as_user(FIRST, GROUP)]) == "0 3"
    assert exchange(folder, as_user(SECOND, GROUP)) == "3 3"
