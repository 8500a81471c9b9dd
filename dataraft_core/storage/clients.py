"""The clients of an object store."""

import functools
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from obstore import exceptions
from obstore.store import AzureStore, GCSStore, S3Store

from dataraft_core.errors import DefinitionError
from dataraft_core.storage.settings import StoreSettings

_STORES: dict[str, Any] = {"s3": S3Store, "az": AzureStore, "gs": GCSStore}
_KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")


def new_store(root: str, settings: StoreSettings, retries: int) -> Any:
    """Return obstore's client of `scheme://bucket`, which repeats a failed request so often."""
    scheme, _, name = root.partition("://")
    # Google Cloud Storage takes one write a second to an object, so the usual retries must last longer than that.
    backoff = {"init_backoff": timedelta(milliseconds=250)}
    options: dict[str, Any] = {
        "retry_config": {"max_retries": retries, "retry_timeout": timedelta(minutes=3), "backoff": backoff}
    }
    if settings.expiring:
        # One upload may outlast the keys that it began with.
        options["credential_provider"] = functools.partial(_current_keys, settings.expiring)
    try:
        with settings.applied() as config:
            return _STORES[scheme](name, config=config, **options)
    except exceptions.BaseError as error:
        reason = str(error).partition("\n")[0]
    raise DefinitionError(f"The storage options of {root} are not valid: {reason}")


def listed_by_botocore(root: str, settings: StoreSettings, start: str, recursive: bool) -> Iterator[dict[str, Any]]:
    """Yield the pages of a listing on S3. Unlike obstore, botocore can list a key with an empty part, as in `a//b`."""
    import botocore.session
    from botocore import UNSIGNED
    from botocore.config import Config

    values = dict(settings.values)
    client = botocore.session.Session().create_client(
        "s3",
        region_name=values["aws_region"],
        endpoint_url=values.get("aws_endpoint_url"),
        config=None if "aws_access_key_id" in values else Config(signature_version=UNSIGNED),
        **{name: values.get(name) for name in _KEYS},
    )
    question = {"Bucket": root.partition("://")[2], "Prefix": start}
    if not recursive:
        question["Delimiter"] = "/"
    yield from client.get_paginator("list_objects_v2").paginate(**question)


def _current_keys(credentials: Any) -> dict[str, Any]:
    """Return the keys for one request. botocore keeps them, so obstore is told to ask again."""
    keys = credentials.get_frozen_credentials()
    now = datetime.now(UTC)
    return {
        "access_key_id": keys.access_key,
        "secret_access_key": keys.secret_key,
        "token": keys.token,
        "expires_at": now,
    }
