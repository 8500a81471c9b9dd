"""A record that a catalog missed goes to that catalog."""

import pytest
from support import table

import dataraft_core as dr


class Register:
    def __init__(self, name, down=False):
        self.name, self.down, self.runs = name, down, []

    def publish(self, record):
        if self.down:
            raise ConnectionError
        self.runs.append(record["run_id"])


def test_a_missed_record_goes_to_its_own_catalog_after_they_are_reordered():
    up, down = Register("up"), Register("down", down=True)
    product = dr.Product("p", table(kg=[1]), outputs="lake", catalogs=[down, up])
    with pytest.warns(UserWarning, match="missed run"):
        run_id = dr.run(product).run_id
    down.down = False
    assert dr.resend_catalogs(product.replace(catalogs=[up, down])) == 0
    assert up.runs == down.runs == [run_id]


def test_the_only_catalog_of_its_kind_gets_its_records_at_a_repaired_address():
    product = dr.Product("p", table(kg=[1]), outputs="lake", catalogs=Register("typo", down=True))
    with pytest.warns(UserWarning, match="missed run"):
        run_id = dr.run(product).run_id
    assert dr.resend_catalogs(product.replace(catalogs=(repaired := Register("right")))) == 0
    assert repaired.runs == [run_id]
