"""Keeping erased rows from coming back: they are taken out before the gate can store them anywhere."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from dataraft_core.definition.check import Check
from dataraft_core.definition.product import ERASED, Product
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.rule import Rule
from dataraft_core.delivery.convert import convert
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.matching import Matcher
from dataraft_core.delivery.pieces import NO_POSITIONS, Positions, before_dropping
from dataraft_core.errors import LakeError
from dataraft_core.gate.findings import Findings
from dataraft_core.gate.gate import Gate


@dataclass(frozen=True)
class Erased:
    version: int = 0
    matcher: Matcher = field(default_factory=Matcher)

    @classmethod
    def of(cls, context: Context) -> "Erased":
        """A lake that cannot be reached takes no rows either, and judges them again once it can."""
        with contextlib.suppress(OSError):
            if context.log and _is_readable(context):
                return cls(*context.log.erased())
        return cls()

    def positions(self, rows: Delivery, product: Product) -> Positions:
        """Find the erased rows. Text counts as the value that the contract makes of it."""
        if not (names := self.matcher.columns(rows.schema)):
            return NO_POSITIONS

        def find(start: int, table: pa.Table) -> Positions:
            typed = dict(zip(names, table.columns, strict=True))
            for name in (name for name in names if name in product.columns):
                typed[name] = convert(table[name], product.columns[name].arrow_type, rows.origin.notation_of(name))[0]
            return np.flatnonzero(self.matcher.mask(pa.table(typed))) + start

        return np.concatenate([NO_POSITIONS, *rows.map(find, names)])


def _is_readable(context: Context) -> bool:
    try:
        return context.log.head >= 0
    except LakeError:
        return False


def without_rows(gate: Gate, dropped: Positions) -> Gate:
    """Return the gate for the other rows. Control totals, and all rules on the whole table, are judged on all."""
    product, origin = gate.product, gate.read.origin
    whole = replace(gate, checks={}, failures={}, errors={}, compared={}).run().checks
    verdicts: Mapping[str, Check] = {
        name: whole[name] for name in product.rules if name in whole and _is_total(product, name, whole[name])
    }
    rows = gate.read.without(dropped)
    if origin.locate:
        locate = origin.locate
        origin = replace(origin, locate=lambda positions: locate(before_dropping(positions, dropped)))
    if product.contract and not rows.rows:
        product = product.replace(contract=product.contract.replace(allow_empty=True))
    return replace(gate, product=product, read=replace(rows, origin=origin), verdicts={**verdicts, **gate.verdicts})


def _is_total(product: Product, name: str, check: Check) -> bool:
    rule = product.rules[name]
    if not isinstance(rule, Rule):
        return False
    if product.changes:
        return bool(rule.inputs) or rule.reads_footer
    is_by_row = rule.sql is not None and rule.sql.scope == "row"
    return not is_by_row and check.total <= 1


def with_warning(findings: Findings, count: int) -> Findings:
    message = "these rows have been erased, and are left out"
    check = Check(ERASED, "warning", count, findings.read.rows + count, message, "warn")
    return replace(findings, checks={**findings.checks, ERASED: check})
