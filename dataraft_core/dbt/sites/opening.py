"""Choosing a place's site, and taking its lock."""

import contextlib
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dataraft_core.dbt.command import Dbt
from dataraft_core.dbt.manifest import parse
from dataraft_core.dbt.place import Place
from dataraft_core.dbt.sites.duck import DuckSite
from dataraft_core.dbt.sites.own import OwnSite
from dataraft_core.dbt.sites.postgres import PostgresSite
from dataraft_core.dbt.sites.site import Site
from dataraft_core.definition import sla
from dataraft_core.storage.lock import locked


@contextlib.contextmanager
def for_building(place: Place, variables: Mapping[str, Any], partial_parse: bytes) -> Iterator[tuple[Site, Dbt]]:
    """Yield the site, and dbt in a new folder. Builds and reads of one database wait for each other."""
    with _lock(place), Dbt(place, _new_home(place, "builds"), variables, partial_parse) as dbt:
        if place.profiles:
            yield OwnSite.of(dbt), dbt
        else:
            with _without_dbt(place) as site:
                yield site, dbt


@contextlib.contextmanager
def for_reading(place: Place, variables: Mapping[str, Any]) -> Iterator[Site]:
    if place.profiles:
        partial_parse = parse(place, variables).partial_parse
        with _lock(place), Dbt(place, _new_home(place, "reads"), variables, partial_parse) as dbt:
            yield OwnSite.of(dbt)
    else:
        with _lock(place), _without_dbt(place) as site:
            yield site


def _without_dbt(place: Place) -> contextlib.AbstractContextManager[Site]:
    return PostgresSite.opened(place) if place.is_postgres else contextlib.nullcontext(DuckSite(place))


def _lock(place: Place) -> contextlib.AbstractContextManager[None]:
    """Before the first build there is none."""
    return locked(place.private.root, "turn") if place.private.root.exists() else contextlib.nullcontext()


def _new_home(place: Place, area: str) -> Path:
    return place.area(area) / f"{sla.now():%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}"
