"""The suite fails an adapter on exactly the claim that is untrue."""

from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support import Breakable

import dataraft_core as dr
from dataraft_core.testing import ConformanceError, check_adapter

STORED = defaultdict(list)


class Replacing:
    """An honest adapter, until it is given other claims or one of its methods is replaced."""

    def __init__(self, folder, **claims):
        self.tables, self.open = STORED[folder], True
        self.capabilities = dr.Capabilities(**{"read": True, "write": True} | claims)

    def read(self, context):
        if not self.tables:
            raise FileNotFoundError
        return pa.concat_tables(table.select(self.tables[0].column_names) for table in self.tables)

    def write(self, delivery, context):
        self.tables[:] = [delivery.collect()]


class Appending(Replacing):
    def write(self, delivery, context):
        self.tables.append(delivery.collect())


class NotAtomic(Replacing):
    def write(self, delivery, context):
        self.tables.clear()
        super().write(delivery, context)


class Swallowing(Replacing):
    def write(self, delivery, context):
        try:
            super().write(delivery, context)
        except OSError:
            return


class Forgetful(Replacing):
    last = None

    def write(self, delivery, context):
        super().write(delivery, context)
        self.last = context.run_id

    def committed(self, context):
        return self.last == context.run_id


class Rounding(Replacing):
    def read(self, context):
        rows = super().read(context)
        return rows.drop_columns("amount").append_column("amount", pc.round(rows["amount"], 6))


class Closing(Replacing):
    def read(self, context):
        self.open = False
        return super().read(context)


class OnlyLatest(dr.Rds):
    def release(self, product_id, id=None):
        return super().release(product_id)


class Unlisted(Breakable):
    """It keeps releases, but cannot list them."""

    releases = None

    def __init__(self, folder):
        super().__init__(dr.Rds(folder), broken=False)


def failed(make, **hooks):
    with pytest.raises(ConformanceError) as caught:
        check_adapter(make, **hooks)
    assert all(f"\n- {name}: " in str(caught.value) for name in caught.value.failures)
    return set(caught.value.failures)


def test_honest_adapters_pass():
    assert "idempotent" in check_adapter(lambda folder: Replacing(folder, idempotent=True))
    assert "appends" in check_adapter(lambda folder: Appending(folder, appends=True))


@pytest.mark.parametrize("claim", ["lazy", "transactions", "immutable", "partitions", "appends"])
def test_a_false_claim_fails(claim):
    assert failed(lambda folder: Replacing(folder, **{claim: True})) == {claim}


@pytest.mark.parametrize(
    ("make", "proofs"),
    [
        (lambda folder: Appending(folder, idempotent=True, appends=True), {"idempotent"}),
        (lambda folder: Forgetful(folder, transactions=True), {"transactions"}),
        (lambda folder: Replacing(folder, read=False, write=False), {"definition"}),
        (NotAtomic, {"failed write"}),
        (Swallowing, {"failed write"}),
        (Rounding, {"read", "write", "blocked input", "failed write"}),
        (OnlyLatest, {"immutable"}),
        (Unlisted, {"immutable"}),
        (Forgetful, {"committed"}),
    ],
)
def test_a_faulty_adapter_fails(make, proofs):
    assert failed(make) == proofs


def test_closing_a_borrowed_connection_fails():
    assert failed(Closing, is_open=lambda adapter: adapter.open) == {"borrowed connection"}


def test_an_adapter_of_one_direction_needs_a_hook_for_the_other():
    def source(folder):
        return Replacing(folder, write=False)

    def target(folder):
        return Replacing(folder, read=False)

    assert failed(source) == {"read"}
    assert check_adapter(source, fill=lambda adapter, rows: adapter.tables.append(rows)) == ["definition", "read"]
    assert "write" in failed(target)
    assert "write" in check_adapter(target, read=Replacing.read)
