"""A reference to many texts finds the same orphans as Python's own set."""

import random

import numpy as np
import pytest
from support import table

import dataraft_core as dr
from dataraft_core.gate import references


@pytest.mark.parametrize("hashes_collide", [False, True])
def test_the_orphans_are_those_that_a_set_finds(monkeypatch, small_pieces, hashes_collide):
    monkeypatch.setattr(references, "_FEW_TEXTS", 0)
    if hashes_collide:
        real = references.hashes_of
        monkeypatch.setattr(references, "hashes_of", lambda keys: real(keys) % np.uint64(3))
    chance, texts = random.Random(1), [None, "", "é", *(f"key {number}" for number in range(30))]
    known, used = chance.choices(texts, k=20), chance.choices(texts, k=60)
    rules = {"known": dr.Reference("key", to=table(key=known), on="key")}
    result = dr.check(dr.Product("p", table(key=used), rules=rules))
    assert result.failing_rows()["key"].to_pylist() == [key for key in used if key is not None and key not in known]
