import pytest
from support import drivers


@pytest.fixture(scope="session")
def idle_cuda(tmp_path_factory, command):
    return drivers.idle_cuda(tmp_path_factory.mktemp("site"), command)
