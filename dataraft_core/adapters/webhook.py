"""Alerts as messages to a chat's incoming webhook."""

import html
import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, field
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import PositiveFloat

from dataraft_core.definition.frozen import Definition, Text, definition
from dataraft_core.errors import BackendError

_TEAMS_HOSTS = (".logic.azure.com", ".powerplatform.com", ".webhook.office.com")
_TEAMS_FAILURE = re.compile(r"returned HTTP error \d{3}|message delivery failed", re.IGNORECASE)
_LONGEST_TEXT = 3000


@definition
class Webhook(Definition):
    """Posts each alert to an incoming webhook of Slack or Teams, or of anything that takes JSON with a `text`.

    Args:
        url: The webhook's address. It is a secret, so no message shows more than its host.
        format: `slack` posts plain text, and `teams` an Adaptive Card. The default is `teams` for Microsoft's hosts.
        timeout: Seconds to wait for an answer.
    """

    url: Text = field(repr=False)
    _: KW_ONLY
    format: Literal["slack", "teams"] | None = None
    timeout: PositiveFloat = 5.0

    def problems(self) -> Iterator[str]:
        if not re.fullmatch(r"https?://[\w.:@%-]+(/\S*)?", self.url):
            yield "Webhook url: must be an http:// or https:// address."

    def __call__(self, alert: Any) -> None:
        """Send an alert. Raises `BackendError` unless the server accepts it."""
        import requests

        host, body = str(urlsplit(self.url).hostname), f"{alert.kind.capitalize()}: {alert.message}"[:_LONGEST_TEXT]
        # Slack would read `<!channel>` in a product's description as a mention.
        payload: dict[str, Any] = {"text": html.escape(body, quote=False)}
        if self.format == "teams" or (self.format is None and host.endswith(_TEAMS_HOSTS)):
            payload = _card(body)
        try:
            answer = requests.post(self.url, json=payload, timeout=self.timeout, allow_redirects=False)
        except requests.RequestException:
            raise BackendError(f"the webhook at {host} could not be reached.") from None
        if answer.status_code >= 300:
            raise BackendError(f"the webhook at {host} answered with HTTP status {answer.status_code}.")
        # Teams accepts the request, and says in the body that it has dropped the message.
        if failure := _TEAMS_FAILURE.search(answer.text):
            raise BackendError(f"the webhook at {host} did not deliver the message: {failure[0]}.")


def _card(text: str) -> dict[str, Any]:
    """Return a message for Teams. Unlike a text block, a text run is not read as Markdown."""
    body = [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]} for line in text.splitlines()]
    card = {"type": "AdaptiveCard", "version": "1.2", "body": body}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}
