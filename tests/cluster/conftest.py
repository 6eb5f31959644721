import pytest

from frameloom.datasets.synthetic import write_arrays
from support.commands import gliding_squares


@pytest.fixture(scope="session")
def squares(private_home, tmp_path_factory):
    return write_arrays(tmp_path_factory.mktemp("squares"), gliding_squares())


@pytest.fixture(scope="module")
def cluster(private_home):
    from frameloom.cluster.runtime import connect

    with connect() as cluster:
        yield cluster
