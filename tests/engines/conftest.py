from pathlib import Path

import pytest
from servers import ROOT, Sidecar


def pytest_addoption(parser):
    parser.addoption("--programs", default=ROOT / "build", help="the folder with kvkeep")


@pytest.fixture(scope="session")
def kvkeep_program(request):
    return Path(request.config.getoption("--programs")).resolve() / "kvkeep"


@pytest.fixture
def sidecar(kvkeep_program, tmp_path):
    started = Sidecar(kvkeep_program, tmp_path / "store", ["--dram", "64MiB", "--disk", "128MiB"])
    yield started
    started.end()
