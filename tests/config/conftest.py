import pytest
from support.commands import furnish


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    furnish(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path
