import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pytest
from support import checked, program, table

import dataraft_core as dr

RDS = dr.Rds("rds")
PRODUCT = dr.Product("p", outputs=RDS, code_version="1")


def in_r(*claims):
    script = f'x <- readRDS(max(Sys.glob("rds/v*.rds"))); stopifnot(is.data.frame(x), {", ".join(claims)})'
    done = subprocess.run([program("Rscript"), "-e", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_r_reads_the_same_values():
    rows = table(
        small=pa.array([1, None], pa.int32()),
        least=pa.array([-(1 << 31), None], pa.int32()),
        big=[1 << 53, None],
        x=[float("nan"), None],
        text=pa.array(["é", None]).dictionary_encode(),
        na=["NA", ""],
        ok=[True, None],
        price=[Decimal("19.99"), None],
        day=[date(2026, 5, 4), None],
        at=[datetime(2026, 10, 25, hour, 30, 0, 250_000, UTC) for hour in (0, 1)],
    )
    dr.run(PRODUCT, data=rows)
    in_r(
        "nrow(x) == 2",
        "identical(x$small, c(1L, NA))",
        "identical(x$least, c(-2^31, NA))",
        "identical(x$big, c(2^53, NA))",
        "identical(x$x, c(NaN, NA))",
        "identical(x$text, c(intToUtf8(233), NA))",
        'identical(x$na, c("NA", ""))',
        "identical(x$ok, c(TRUE, NA))",
        "identical(x$price, c(19.99, NA))",
        'identical(x$day, as.Date(c("2026-05-04", NA)))',
        'identical(format(x$at, "%d %H:%M:%OS2"), c("25 00:30:00.25", "25 01:30:00.25"))',
    )
    contract = dr.Contract({field.name: field.type for field in rows.schema}, allow_empty=True)
    dr.run(PRODUCT.replace(contract=contract), data=rows.slice(0, 0))
    in_r("nrow(x) == 0", "ncol(x) == 10")


@pytest.mark.parametrize(
    "values",
    [
        [9007199254740993, None],
        [Decimal("0.12345678901234567891")],
        [datetime(9999, 1, 1, 0, 0, 0, 1)],
        ["a\0"],
        [b"a"],
        [[1]],
    ],
)
def test_what_r_cannot_hold_is_refused(values):
    first = dr.run(PRODUCT, data=table(x=[1]))
    with pytest.raises(dr.PublishError, match=r"\bR\b"):
        dr.run(PRODUCT, data=table(x=values))
    assert RDS.releases("p") == [first.release]


def test_versions_can_be_pinned_cached_and_rolled_back_to():
    first, second = (dr.run(PRODUCT, data=table(x=[n])).release for n in (1, 2))
    for source in (first, RDS.replace(version=1), RDS.replace(version="1"), RDS.replace(version=first.id)):
        assert checked(source).collect() == table(x=[1])
    assert checked(RDS).collect() == table(x=[2])
    assert dr.run(PRODUCT, data=table(x=[2]), cache=True).status == "cached"
    third = dr.rollback(PRODUCT, first.id, by="team:ops", reason="wrong file").release
    assert third.collect() == table(x=[1])
    assert RDS.releases("p", after=1) == [second, third]
    consumer = dr.Product("q", table(x=[1, 2, 2]), rules={"known": dr.Reference("x", to=PRODUCT)})
    assert dr.check(consumer).checks["known"].failed == 2


def test_an_absent_version_is_missing():
    assert checked(RDS).status == "missing"
    dr.run(PRODUCT, data=table(x=[1]))
    assert checked(RDS.replace(version=2)).status == "missing"
    for product, release in (("q", None), ("p", "v000001-other"), ("p", "../x")):
        with pytest.raises(dr.NoReleaseError):
            RDS.release(product, release)


def test_a_folder_holds_one_product_and_a_pinned_one_is_not_written():
    dr.run(PRODUCT, data=table(x=[1]))
    with pytest.raises(dr.ConflictError, match="holds p"):
        dr.run(PRODUCT.replace(id="q"), data=table(x=[2]))
    with pytest.raises(dr.DefinitionError, match="version="):
        RDS.replace(version=1).write(table(x=[2]), dr.Context("run", "p"))


def test_a_write_cut_off_before_its_last_step_is_no_version():
    context, rename = dr.Context("first", "p"), Path.replace

    def all_but_the_last(draft, target):
        if target.suffix == ".rds":
            raise KeyboardInterrupt
        return rename(draft, target)

    with mock.patch.object(Path, "replace", all_but_the_last), pytest.raises(KeyboardInterrupt):
        RDS.write(table(x=[1]), context)
    assert (RDS.releases("p"), RDS.committed(context)) == ([], None)
    RDS.write(table(x=[2]), dr.Context("second", "p"))
    assert RDS.committed(context) is None
    assert RDS.write(table(x=[1]), context)["version"] == 2


def test_racing_writers_each_get_a_version():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: RDS.write(table(x=[n]), dr.Context(str(n), "p")), range(8)))
    assert sorted(release.collect()["x"][0].as_py() for release in RDS.releases("p")) == list(range(8))


def test_a_moved_folder_reads_but_a_changed_one_does_not():
    dr.run(PRODUCT, data=table(x=[1]))
    moved = dr.Rds(shutil.move("rds", "moved"))
    assert moved.release("p").collect() == table(x=[1])
    Path("moved/_dataraft/v000001.parquet").write_bytes(b"other")
    with pytest.raises(dr.LakeError, match="has changed"):
        moved.release("p").collect()
    Path("moved/_dataraft/v000001.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(dr.DataRaftError, match="format 2"):
        moved.release("p")


def test_on_s3(bucket, s3_server):
    rds = dr.Rds(f"{bucket}/rds", storage_options=s3_server)
    for n in (1, 2):
        dr.run(dr.Product("p", table(x=[n]), outputs=rds))
    assert [release.collect() for release in rds.releases("p")] == [table(x=[1]), table(x=[2])]
