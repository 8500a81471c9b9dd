"""The tables that a product's rules read besides the delivery: their own inputs, and the footer."""

import re
from collections.abc import Iterable

import pyarrow as pa

from dataraft_core.definition.product import Product
from dataraft_core.definition.rule import FOOTER, Rule
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import SourceError
from dataraft_core.gate.gate import Gate
from dataraft_core.prepare.reader import Reader

_MOST_CELLS = 2_000


def rule_tables(read: Reader) -> dict[str, Delivery]:
    """Return the tables by name, with their types. A file that is not whole stops the run."""
    tables = {FOOTER: _footer(read.plan.product, read.inputs.values())}
    for name, rows in read.rule_inputs.items():
        if rows.origin.notation or rows.origin.types:
            with read.reading(name):
                findings = Gate(Product(read.plan.id), rows, {}, read.context, read.engine).run()
                for check in findings.checks.values():
                    if check.blocks:
                        raise SourceError(check.message)
            rows = findings.kept
        tables[name] = rows
    return tables


def _footer(product: Product, inputs: Iterable[Delivery]) -> Delivery:
    """Return the lines that were skipped at the end of the files. A cell that a rule names but a line lacks is null."""
    lines = [line.cells for rows in inputs for line in rows.origin.skipped if line.why == "footer"]
    widths = [1, *map(len, lines)]
    for rule in product.rules.values():
        if isinstance(rule, Rule) and rule.sql and rule.reads_footer:
            widths += (int(name[1:]) for name in rule.sql.names or () if re.fullmatch(r"c\d{1,3}", name))
    columns = {}
    for number in range(min(max(widths), _MOST_CELLS)):
        cells = (line[number].strip() if number < len(line) else "" for line in lines)
        columns[f"c{number + 1}"] = pa.array([cell or None for cell in cells], pa.string())
    return Delivery.of(pa.table(columns))
