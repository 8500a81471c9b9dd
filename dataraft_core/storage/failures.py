"""What can safely be said when an object store fails. A client's own text may hold a signed address."""

import re

from dataraft_core.errors import StorageError

_REASONS = {
    r"NoSuchBucket|ContainerNotFound": "there is no such bucket or container. Check the address",
    r"InvalidAccessKeyId|SignatureDoesNotMatch|InvalidToken|ExpiredToken|AuthenticationFailed|\b401 Unauth": (
        "the credentials were refused. Check the keys, and that they have not expired"
    ),
    r"PermanentRedirect|AuthorizationHeaderMalformed|redirect without LOCATION": (
        "the bucket is in another region. Set AWS_REGION"
    ),
    r"QuotaExceeded|StorageFull|\b507 Insuff": "the store is full",
    r"\b403 Forbidden": "access was denied. Check the credentials, and what they are permitted",
    r"\b501 Not Impl": "the store lacks something that DataRaft needs, such as conditional writes",
    r"\b(5\d\d|429) [A-Z]|InternalError|SlowDown": "the store is failing or overloaded. Try again",
    r"error sending request|timed out|response body": "the connection failed. Check the endpoint and the network",
}
_SIGNED_QUERY = re.compile(r"(https?://[^\s?\"]+)\?[^\s\"]+")


def is_store_failure(error: BaseException) -> bool:
    """Whether an exception of deltalake's comes from a request to the store."""
    return re.search(r"Error performing|Generic (S3|MicrosoftAzure|GCS) error", str(error)) is not None


def store_error(address: str, error: BaseException, kind: type[StorageError] = StorageError) -> StorageError:
    """An error that names the place and the cause. Its own cause is the client's text, without any URL's query."""
    text = str(error).partition("\n\nDebug source")[0]
    reason = next((reason for signs, reason in _REASONS.items() if re.search(signs, text)), "the request failed")
    code = re.search(r"<Code>(\w+)</Code>", text) or re.search(r"status code\D{1,40}(\d{3})\b", text, re.DOTALL)
    if code:
        reason += f" ({code[1]})"
    failure = kind(f"{address}: {reason}.")
    failure.__cause__ = OSError(_SIGNED_QUERY.sub(r"\1", text))
    return failure
