"""Posts plain text to a Slack-compatible webhook, so that it mentions no one and makes no link."""

from __future__ import annotations

import hashlib
import html
import json
import re
from urllib.parse import urlsplit

from segvcatch.delivery.destination import Payload, SendError
from segvcatch.delivery.posting import check_status, post, probe, retry_after
from segvcatch.format.printable import printable
from segvcatch.net.urls import basic_authorization, split_login
from segvcatch.privacy.secret_names import WEBHOOK_VARIABLE
from segvcatch.privacy.sending import mask

_PAUSE_SECONDS = 1.0  # Slack takes one message a second
_MAX_CHARACTERS = 1900  # Discord takes 2,000, and Slack 3,000 in a section
# A zero-width space goes within what some server would take for a mention, a link or the end of the code block.
_TRIGGERS = re.compile(r"@|:(?=//)|\bwww(?=\.)|\](?=\()|`(?=`)", re.IGNORECASE)


class Webhook:
    """Its path is its secret, so no message holds more of the URL than the host."""

    def __init__(self, url: str) -> None:
        self._address, login = split_login(url)
        self._credentials = basic_authorization(login)
        self.label = urlsplit(self._address).netloc
        self.key = hashlib.sha256(ascii(self._address).encode()).hexdigest()[:12]

    def pack(self, lines: list[str]) -> Payload:
        # Slack shows the block, and parses nothing in it. The other servers show the text, as Markdown.
        text = _as_plain_text(lines)
        message = {
            "text": f"```\n{text}\n```",
            "blocks": [{"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}],
            "link_names": False,
            "unfurl_links": False,
            "unfurl_media": False,
        }
        return Payload(self._address, json.dumps(message).encode(), {"Content-Type": "application/json"}, gzipped=False)

    def send(self, payload: Payload, timeout: float) -> float:
        response, _ = post(payload, self._credentials, timeout)
        if response.is_redirect:  # its target would repeat the secret
            raise SendError(f"HTTP {response.status_code}, a redirect, which is not followed", "destination")
        check_status(response, WEBHOOK_VARIABLE, retry_after(response) or 0)
        return _PAUSE_SECONDS

    def probe(self, timeout: float) -> str:
        # Slack redirects whatever is not a POST.
        return probe(self._address, self._credentials, WEBHOOK_VARIABLE, timeout, may_redirect=True)


def _as_plain_text(lines: list[str]) -> str:
    text = "\n".join(printable(mask(line)) for line in lines)
    text = html.escape(_TRIGGERS.sub("\\g<0>\u200b", text), quote=False)
    return text if len(text) <= _MAX_CHARACTERS else re.sub(r"&\w*$", "", text[:_MAX_CHARACTERS]) + "…"
