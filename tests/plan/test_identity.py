"""Deliveries and places are told apart by all that they are, and are redacted only to be shown."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import file, table

import dataraft_core as dr


def digest(source):
    return dr.check(dr.Product("p", source)).digest


def test_read_options_are_part_of_a_delivery_but_its_path_is_not():
    one, other = file("one.csv", "kg", "NA"), file("other.csv", "kg", "NA")
    assert digest(one) == digest(other)
    assert digest(dr.Csv(one, null="NA")) == digest(dr.Csv(other, null="NA"))
    assert digest(dr.Csv(one, null="NA")) != digest(one)


def test_the_columns_of_folders_are_part_of_a_delivery():
    for root, depot in (("a", "HAM"), ("b", "BER"), ("c", "HAM")):
        Path(f"{root}/depot={depot}").mkdir(parents=True)
        pq.write_table(table(kg=[1]), f"{root}/depot={depot}/0.parquet")
    assert digest("a") != digest("b")
    assert digest("a") == digest("c")


def test_the_cache_notices_a_change_that_redaction_would_hide(lake):
    class Scaled:
        def __init__(self, token_factor):
            self.factor = token_factor

        def apply(self, inputs, context):
            return inputs["input"].collect()

        def describe(self):
            return {"token_factor": self.factor}

    def status(kind, factor):
        source = dr.Csv(file("in.csv", "token_id", "7"), types={"token_id": kind})
        return dr.run(
            dr.Product("p", source, transform=Scaled(factor), outputs=lake, code_version="1"), cache=True
        ).status

    assert status("int64", 1) == "published"
    assert status("int64", 1) == "cached"
    assert status("string", 1) == "published"
    assert status("string", 2) == "published"


def test_two_keys_with_an_at_sign_are_two_places(bucket, s3_server):
    ports = {name: dr.Csv(f"{bucket}/drop/{name}@a.com/x.csv", storage_options=s3_server) for name in ("ann", "bob")}
    result = dr.run(dr.Product("p", table(kg=[1]), outputs=ports))
    assert [receipt.address for receipt in result.ports.values()] == [port.path for port in ports.values()]
    with pytest.raises(dr.DefinitionError, match="Both the port"):
        dr.validate(dr.Product("p", outputs=ports | {"again": ports["ann"]}))


def test_places_that_are_shown_alike_are_still_two():
    class Server:
        def __init__(self, user):
            self.user = user

        def address(self, context):
            return f"sftp://{self.user}@host/x.csv"

        def write(self, delivery, context):
            pass

    result = dr.run(dr.Product("p", table(kg=[1]), outputs={"a": Server("ann"), "b": Server("bob")}))
    assert {receipt.address for receipt in result.ports.values()} == {"sftp://host/x.csv"}


def test_the_digest_does_not_depend_on_pieces():
    data = table(a=[1, None, 3], b=["x", "yz", None], c=[[1], None, []], d=[True, False, None])
    forms = [data, pa.concat_tables([data.slice(0, 1), data.slice(1)]), lambda: iter(data.to_batches(1))]
    digests = {dr.check(dr.Product("p", form)).digest for form in forms}
    assert len(digests) == 1
    assert dr.check(dr.Product("p", data.take([1, 0, 2]))).digest not in digests
