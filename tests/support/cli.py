"""Fixtures for running commands in the tests' own process."""

import json
from types import SimpleNamespace

import pytest

from frameloom.cli.main import main
from frameloom.datasets.synthetic import write_arrays
from support.commands import gliding_squares


@pytest.fixture(scope="session")
def data(private_home, tmp_path_factory):
    return write_arrays(tmp_path_factory.mktemp("data"), gliding_squares()).url


@pytest.fixture
def cli(capsys):
    """`cli.json(...)` is a command's result; `cli.refusal(...)` the short message with which it exits with 2."""

    def as_json(*words):
        assert main([*map(str, words), "--json"]) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out)

    def refusal(*words):
        assert main(list(map(str, words))) == 2
        out, err = capsys.readouterr()
        assert not out
        assert 1 <= len(err.splitlines()) <= 2, err
        return err

    return SimpleNamespace(json=as_json, refusal=refusal)


@pytest.fixture(scope="session")
def squares(private_home, tmp_path_factory):
    return write_arrays(tmp_path_factory.mktemp("squares"), gliding_squares())
