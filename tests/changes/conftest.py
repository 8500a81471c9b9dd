import pytest


@pytest.fixture
def small_files(monkeypatch):
    """Makes a file of 16 rows a full one."""
    monkeypatch.setattr("dataraft_core.delivery.pieces.PIECE_ROWS", 16)
