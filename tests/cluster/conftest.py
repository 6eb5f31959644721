import pytest


@pytest.fixture(scope="module")
def cluster(private_home):
    from frameloom.cluster.runtime import connect

    with connect() as cluster:
        yield cluster
