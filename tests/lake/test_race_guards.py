"""What the lake does when another writer gets in at the last moment, as one whose lease has run out can."""

import shutil

import pytest
from bundle_support import close, delivery, sums
from change_support import feed, held, orders
from deltalake import DeltaTable
from support import Killed

import dataraft_core as dr
from dataraft_core.lake import bundles, merge
from dataraft_core.storage.bundle_log import BundleLog


def test_changes_are_not_committed_over_a_release_that_they_were_not_compared_with(monkeypatch):
    product = orders()
    dr.run(product, feed((1, 1, 1)))
    shutil.copytree("lake", "other")
    dr.run(product.replace(outputs="other"), feed((2, 1, 2)))
    manifest_of = merge.manifest_of

    def let_the_other_in(*arguments):
        shutil.copytree("other", "lake", dirs_exist_ok=True)
        patch.undo()
        return manifest_of(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(merge, "manifest_of", let_the_other_in)
        late = dr.run(product, feed((3, 1, 3)), stop_on_failure=False)
    assert late.release.record.merge.onto == dr.Lake("other").release("orders").id
    assert held() == [(1, 1, 1), (2, 1, 2), (3, 1, 3)]


def test_a_commit_whose_manifest_comes_first_is_not_taken_back(lake, monkeypatch):
    bundle, commit_manifest, void, late = close(), bundles.commit_manifest, BundleLog.void, []

    def stall(*arguments):
        late.append(arguments)
        raise Killed

    def let_the_manifest_in(log, number):
        commit_manifest(*late[0])
        return void(log, number)

    dr.run(bundle, sources=delivery(5))
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(bundles, "commit_manifest", stall)
        dr.run(bundle, sources=delivery(9))
    with monkeypatch.context() as patch:
        patch.setattr(BundleLog, "void", let_the_manifest_in)
        bundles.take_back([lake.table("orders"), lake.table("lines")])
    assert sums(lake.bundle("close")) == (9, 9)
    assert DeltaTable(lake.release("orders").uri).to_pyarrow_table()["total"].to_pylist() == [9]
    assert lake.verify().ok
