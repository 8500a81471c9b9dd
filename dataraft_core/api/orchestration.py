"""The one door for an orchestrator: all that `dataraft_dagster` uses beyond the package's public names.

Behind it stay journals, locks, the ledger and the executor. An orchestrator drives a product through `Hosted`.
"""

from dataraft_core.api.arrivals import Inbox
from dataraft_core.api.backfill import WAITING, Backfill, status_of
from dataraft_core.api.due import comes_early, due_date, periods_of, slas_of
from dataraft_core.api.hosted import (
    Hosted,
    hosting_problems,
    keep_private,
    shared_place_problems,
    targets_of,
    view_columns,
)
from dataraft_core.api.hosted_bundle import HostedBundle, bundle_hosting_problems, dating_product
from dataraft_core.api.inbox_files import ArrivedFile
from dataraft_core.api.state.problem import Finding
from dataraft_core.api.state.rebuild import Rebuilding
from dataraft_core.api.state.status import state_of
from dataraft_core.api.state.survey import REQUESTS_AT_ONCE, Survey
from dataraft_core.api.sync import sync_ports
from dataraft_core.api.values import Values
from dataraft_core.commit.stored_runs import StoredRun
from dataraft_core.dbt.binding import check_names
from dataraft_core.dbt.build import build as build_dbt
from dataraft_core.dbt.graph import Graph as DbtGraph
from dataraft_core.dbt.graph import is_seed
from dataraft_core.dbt.outcome import Build as DbtBuild
from dataraft_core.dbt.project import DbtModel
from dataraft_core.dbt.request import Request as DbtRequest
from dataraft_core.dbt.state import Held as DbtHeld
from dataraft_core.dbt.window import Window as DbtWindow
from dataraft_core.definition import frozen, sla
from dataraft_core.definition.automation import Trigger
from dataraft_core.definition.bundle import products_in, sharing_problems
from dataraft_core.definition.changes import ChangeCounts
from dataraft_core.definition.dates import as_business_date, file_name
from dataraft_core.definition.lineage import Lineage, column_lineage
from dataraft_core.definition.made_from import gaps_of
from dataraft_core.definition.product import safe_name
from dataraft_core.definition.record import Record
from dataraft_core.definition.slice import Slice, absent_by_product
from dataraft_core.definition.types import type_name
from dataraft_core.delivery.digest import digest_of
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.display.text import standing
from dataraft_core.errors import choices, explain, refuse, require
from dataraft_core.execution.evidence import lineage_of
from dataraft_core.execution.waiving import waiver_for
from dataraft_core.gate.promises import VALUE_CONSTRAINTS, promises
from dataraft_core.metrics.measure import latest_date, measure_selection
from dataraft_core.metrics.measurement import Measurement
from dataraft_core.metrics.report import Report
from dataraft_core.metrics.selection import Selection
from dataraft_core.plan.adapter import Port
from dataraft_core.plan.bundle import member_run_id
from dataraft_core.plan.graph import graph
from dataraft_core.plan.inputs import PublishedInput
from dataraft_core.plan.plan import Options
from dataraft_core.plan.reading import shares_values, with_closed_periods
from dataraft_core.plan.validation import needs_releases
