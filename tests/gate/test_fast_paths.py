"""Each shortcut gives what the plain way gives."""

from collections import Counter
from decimal import Decimal
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dataraft_core as dr
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import as_flags, as_mask
from dataraft_core.delivery.spelling import Notation
from dataraft_core.delivery.text import matches, surviving_types
from dataraft_core.gate import hashes, keys
from dataraft_core.gate.patterns import matching
from dataraft_core.gate.references import reference_test
from dataraft_core.storage.scratch import Scratch

steps = st.tuples(
    st.sampled_from(["[A-Z]", "[A-Z0-9]", "[^a]", "[^][a]", "[]A]", "[äA]", r"\d", r"\w", r"\.", "-", "A", "."]),
    st.sampled_from(["", "{2}", "?"]),
)
integers = st.integers(-5, 5) | st.integers(-400, 400) | st.sampled_from([-(2**63), 2**63 - 1, 2**40])


@settings(max_examples=150)
@given(
    st.lists(steps, min_size=1, max_size=3),
    st.lists(st.none() | st.text("AZ0a-.ä\n", max_size=3), min_size=1, max_size=9),
)
def test_byte_ranges_agree_with_re2(parts, values):
    pattern, text = "".join(map("".join, parts)), pa.array(values * 601, pa.string())[1:]
    found = matching(pattern, text)
    found = [True] * len(text) if found is None else found.to_pylist()
    assert all(
        got == wanted
        for got, wanted in zip(found, matches(text, pattern).to_pylist(), strict=True)
        if wanted is not None
    )


@settings(max_examples=300)
@given(st.lists(st.none() | integers, max_size=40), st.sampled_from([0, 200, 1 << 20]), st.booleans())
def test_hashing_finds_exactly_the_repeated_keys_even_if_all_hashes_collide(values, budget, collide):
    delivery = Delivery.of(iter(pa.table({"k": pa.array(values, pa.int64())}).to_batches(3) or [pa.table({"k": []})]))
    hashes_of = (lambda table: np.zeros(table.num_rows, np.uint64)) if collide else hashes.hashes_of
    with (
        mock.patch.object(hashes, "BUCKET_ROWS", 4),
        mock.patch.object(keys, "hashes_of", hashes_of),
        mock.patch.object(hashes, "hashes_of", hashes_of),
        mock.patch("dataraft_core.delivery.pieces.PIECE_ROWS", 4),
        mock.patch("dataraft_core.storage.scratch.MEMORY_BUDGET", budget),
    ):
        finder = keys.Duplicates(["k"], delivery.rows, Scratch())
        found = finder.finish([finder.observe(table) for table in delivery.tables()], delivery)
    counts = Counter(values)
    assert found.tolist() == [row for row, value in enumerate(values) if value is not None and counts[value] > 1]


@pytest.mark.parametrize("seed", range(12))
def test_ticking_finds_exactly_the_repeated_keys_among_many(seed):
    random = np.random.default_rng(seed)
    ids = random.permutation(600_000)[: random.choice([60_000, 600_000])] - random.integers(10**6)
    for _ in range(seed):
        ids[random.integers(len(ids), size=random.choice([1, 2, 7, 255]))] = random.choice(ids)
    delivery = Delivery.of(pa.table({"k": ids}))
    finder = keys.Duplicates(["k"], delivery.rows, Scratch())
    found = finder.finish(list(delivery.map(lambda _, table: finder.observe(table))), delivery)
    _, places, counts = np.unique(ids, return_inverse=True, return_counts=True)
    assert found.tolist() == np.flatnonzero(counts[places] > 1).tolist()


@given(st.floats(-1e14, 1e14), st.integers(1, 20))
def test_text_is_inferred_as_a_float_only_if_that_keeps_its_digits(number, places):
    for text in (repr(number), f"{number:.{places}f}"):
        survives = "float64" in surviving_types(pa.array([text]), Notation(), commas=False)
        if survives or "e" not in text:
            assert survives == (Decimal(text) == Decimal(repr(float(text))))


@pytest.mark.parametrize("kind", [pa.int8(), pa.int64()])
@pytest.mark.parametrize("repeats", [2, 256])
def test_a_key_is_found_however_often_it_repeats(repeats, kind):
    rows = pa.table({"k": pa.array([-128, 127, *[7] * repeats], kind)})
    result = dr.check(dr.Product("p", rows, contract=dr.Contract({"k": kind}, key="k")))
    assert result.checks["unique_key"].failed == repeats


@given(st.lists(integers), st.lists(st.none() | integers, min_size=1))
def test_the_lookup_table_agrees_with_a_set(known, values):
    failing = reference_test(pa.table({"k": pa.array(known, pa.int64())}))(
        0, pa.table({"k": pa.array(values, pa.int64())})
    )
    expected = [value is not None and value not in known for value in values]
    assert ([False] * len(values) if failing is None else failing.tolist()) == expected


@given(st.lists(st.none() | st.booleans(), max_size=30), st.integers(0, 12), st.booleans())
def test_unpacking_bits_agrees_with_arrow(flags, offset, nulls):
    expected = [nulls if flag is None else flag for flag in flags[offset:]]
    mask = as_mask(pa.array(flags, pa.bool_())[offset:], nulls)
    assert mask.tolist() == as_flags(mask).to_pylist() == expected


@pytest.mark.parametrize("repeats", [1, 50_000])
def test_malformed_text_in_a_parquet_file_is_never_published(repeats):
    pq.write_table(pa.table({"name": pa.array([b"\xff"] * repeats).view(pa.string())}), "in.parquet")
    assert dr.run(dr.Product("p", "in.parquet", outputs="lake"), stop_on_failure=False).status == "error"


@pytest.mark.parametrize("form", ["table", "row groups", "one row group"])
def test_long_text_is_worked_on_in_batches_of_few_rows(form, monkeypatch):
    monkeypatch.setattr("dataraft_core.delivery.pieces.PIECE_BYTES", 10_000)
    rows = pa.table({"text": [f"{n:1000}" for n in range(200)]})
    pq.write_table(rows, "in.parquet", row_group_size=2 if form == "row groups" else None)
    delivery = dr.check(dr.Product("p", rows if form == "table" else "in.parquet")).checked()
    assert max(batch.nbytes for batch in delivery.tables()) < 20_000
    assert delivery.collect() == rows


def test_a_dictionary_that_many_batches_share_does_not_make_each_a_piece(monkeypatch):
    monkeypatch.setattr("dataraft_core.delivery.pieces.PIECE_BYTES", 100_000)
    rows = pa.table({"s": pa.array([f"{n:100}" for n in range(4000)]).dictionary_encode()})[:500]
    assert len(Delivery.of(pa.Table.from_batches(rows.to_batches(10))).pieces) <= 2
