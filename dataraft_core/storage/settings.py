"""The settings of an object store, worked out once, so that obstore and deltalake get the same."""

import contextlib
import functools
import os
import re
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from dataraft_core.errors import DefinitionError, StorageError

PREFIXES = {"s3": "aws_", "az": "azure_", "gs": "google_"}
"""The schemes of object stores, and what the names of their settings start with."""
RETRIES = 5
"""How often a failed request is repeated, unless the option `max_retries` says otherwise."""
TIMEOUT = "120s"
"""How long one request may take, unless the option `timeout` says otherwise."""

_CREDENTIAL = re.compile(
    r"(aws|azure|google)_(storage_)?(access_key(_id)?|secret_access_key|(session_|bearer_)?token|(account|master)_key"
    r"|sas_(key|token)|client_(id|secret)|federated_token_file|use_azure_cli|service_account(_\w+)?"
    r"|application_credentials|iam_role_arn)"
)
_OTHER_NAMES = {
    "aws_endpoint": "aws_endpoint_url",
    "aws_endpoint_url_s3": "aws_endpoint_url",
    "aws_default_region": "aws_region",
    "aws_token": "aws_session_token",
}
_UNUSED = ("aws_profile", "aws_s3_allow_unsafe_rename", "aws_s3_locking_provider", "aws_ec2_metadata_disabled")
"""Options that may be given, but that neither client is passed."""
_environment_lock = threading.RLock()


@dataclass(frozen=True)
class StoreSettings:
    values: tuple[tuple[str, str], ...] = field(repr=False)
    retries: int
    hidden: tuple[str, ...]
    """Environment variables that hold other credentials than those in `values`."""
    expiring: Any = field(default=None, repr=False, compare=False)
    """botocore's credentials, if those in `values` are what they were a moment ago."""

    @classmethod
    def of(cls, scheme: str, options: Mapping[str, str]) -> "StoreSettings":
        """Lay the options over the environment. Credentials come whole from one of them, and are never mixed."""
        prefix = PREFIXES[scheme]
        values = {_full_name(prefix, name): str(value) for name, value in options.items()}
        retries = values.pop(f"{prefix}max_retries", str(RETRIES))
        if not retries.isdecimal():
            raise DefinitionError("The storage option max_retries takes a whole number.")
        expiring = None
        with _environment_lock:
            environment = {name: value for name, value in os.environ.items() if name.lower().startswith(prefix)}
            if scheme == "s3":
                values, expiring = _with_aws_defaults(values, environment)
        in_force = {name.lower(): value for name, value in environment.items()} | values
        defaults = {f"{prefix}timeout": TIMEOUT}
        if any(value.startswith("http://") for name, value in in_force.items() if re.search("endpoint|base_url", name)):
            defaults[f"{prefix}allow_http"] = "true"
        if in_force.get("aws_sse_kms_key_id"):
            # Both clients pass over a key unless they are told the kind of encryption too.
            defaults["aws_server_side_encryption"] = "aws:kms"
        values |= {name: in_force.get(name, value) for name, value in defaults.items()}
        hidden = []
        if any(map(_CREDENTIAL.fullmatch, values)):
            credentials = [name for name in environment if _CREDENTIAL.fullmatch(name.lower())]
            hidden = [name for name in credentials if name.lower() not in values]
        return cls(tuple(sorted(values.items())), int(retries), tuple(hidden), expiring)

    @contextlib.contextmanager
    def applied(self) -> Iterator[dict[str, str]]:
        """The settings for a client that is made in the block.

        Both clients add whatever the environment holds, such as a session token of other keys, so that is set aside.
        """
        if not self.hidden:
            yield dict(self.values)
            return
        with _environment_lock:
            set_aside = {name: os.environ.pop(name) for name in self.hidden if name in os.environ}
            try:
                yield dict(self.values)
            finally:
                os.environ.update(set_aside)


def azure_location(address: str, options: Mapping[str, str] | None) -> dict[str, str]:
    """Return the full name of an `az://` address's container by its short one, which leaves out the account."""
    if not address.startswith("az://"):
        return {}
    given = dict(StoreSettings.of("az", options or {}).values)
    account = given.get("azure_storage_account_name") or given.get("azure_account_name")
    account = account or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME")
    container = address.split("/")[2]
    return {f"az://{container}": f"abfss://{container}@{account}.dfs.core.windows.net"} if account else {}


def _full_name(prefix: str, name: str) -> str:
    full = prefix + name.lower().removeprefix(prefix)
    return _OTHER_NAMES.get(full, full)


def _with_aws_defaults(given: Mapping[str, str], environment: Mapping[str, str]) -> tuple[dict[str, str], Any]:
    """Add the region, endpoint and credentials that AWS's own tools would use, which obstore cannot look up.

    Also returns botocore's credentials, if they renew themselves.
    """
    from botocore.exceptions import BotoCoreError, ClientError

    values = {name: value for name, value in given.items() if name not in _UNUSED and value}
    session = _aws_session(given.get("aws_profile"), tuple(sorted(environment.items())))
    credentials = None
    try:
        profile = session.get_scoped_config()
        if "aws_access_key_id" not in values and "aws_skip_signature" not in values:
            credentials = session.get_credentials()
            values |= _aws_credentials(credentials)
    except (BotoCoreError, ClientError) as error:
        raise StorageError(
            f"The AWS profile or its credentials could not be loaded ({type(error).__name__}). "
            "Check AWS_PROFILE, or log in again."
        ) from error

    def first(*names: str) -> str | None:
        return next((environment[name] for name in names if environment.get(name)), None)

    values.setdefault("aws_region", first("AWS_REGION", "AWS_DEFAULT_REGION") or profile.get("region", "us-east-1"))
    endpoint = values.get("aws_endpoint_url") or first("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    if endpoint := endpoint or profile.get("endpoint_url"):
        values["aws_endpoint_url"] = values["aws_endpoint_url_s3"] = endpoint
    return values, credentials if hasattr(credentials, "refresh_needed") else None


def _aws_credentials(credentials: Any) -> dict[str, str]:
    """Return credentials as they now are. botocore renews temporary ones well before they expire."""
    if credentials is None:
        return {"aws_skip_signature": "true"}
    current = credentials.get_frozen_credentials()
    found = {"aws_access_key_id": current.access_key, "aws_secret_access_key": current.secret_key}
    if current.token:
        found["aws_session_token"] = current.token
    return found


@functools.lru_cache(maxsize=16)
def _aws_session(profile: str | None, environment: tuple[tuple[str, str], ...]) -> Any:
    """Return a session for this state of the environment. Each needs its own, as it remembers what it has read."""
    import botocore.session

    return botocore.session.Session(profile=profile)
