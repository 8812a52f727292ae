"""Installs the build that is in the working directory, and uses what was installed."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is moved after the install, since nothing in it may name its place."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", ".", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def test_an_outside_program_uses_the_sidecar_as_the_unit_starts_it(prefix, tmp_path):
    build = tmp_path / "b"
    run("cmake", "-S", HERE / "outside", "-B", build, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)

    unit = (prefix / "lib/systemd/system/kvkeep.service").read_text()
    line = re.search("^ExecStart=kvkeep (.*)", unit, re.MULTILINE)[1]
    line = line.replace("%S", "state").replace("%t/kvkeep", ".")
    line = line.replace("--group kvkeep", f"--group {tmp_path.stat().st_gid}")
    arguments = shlex.split(line.replace("$KVKEEP_OPTIONS", "--dram 64MiB --json"))
    command = [prefix / "bin/kvkeep", *arguments]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout.readline()
            answers = [run(build / "client", "unix:sidecar.sock", cwd=tmp_path) for _ in range(2)]
        finally:
            server.terminate()
    assert answers == ["reused 0 blocks, computed 8\n", "reused 8 blocks, computed 0\n"]


def test_bash_completes_commands_and_options(prefix):
    def offers(*words):
        script = """source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                    _kvkeep "$1"; echo "${COMPREPLY[@]}" """
        source = prefix / "share/bash-completion/completions/kvkeep"
        return run("bash", "-c", script, "bash", source, prefix / "bin/kvkeep", *words).split()

    listed = re.findall(r"^  ([a-z]+) ", run(prefix / "bin/kvkeep", "--help"), re.MULTILINE)
    assert offers("") == listed
    assert offers("bench", "pre") == ["prefill"]
    assert offers("compress", "src", "--dry") == ["--dry-run"]
    assert offers("compress", "") == offers("ask", "--model", "") == offers("nonsense", "") == []


def test_the_packages_name_what_they_need(tmp_path):
    run("cpack", "-B", tmp_path)
    (program,) = tmp_path.glob("kvkeep_*.deb")
    (dev,) = tmp_path.glob("kvkeep-dev_*.deb")
    assert {"ca-certificates", "libssl3"} <= set(
        re.findall(r"ca-certificates|libssl3", run("dpkg-deb", "--field", program, "Depends"))
    )
    assert "./usr/bin/kvkeep\n" in run("dpkg-deb", "--contents", program)
    assert "/KVKeepConfig.cmake\n" in run("dpkg-deb", "--contents", dev)
