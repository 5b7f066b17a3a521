"""Posts plain text to a Slack-compatible webhook, so that it mentions no one and makes no link."""

from __future__ import annotations

import html
import json
import re
from urllib.parse import urlsplit

from segvcatch.delivery.destination import Payload, SendError
from segvcatch.delivery.posting import Endpoint
from segvcatch.format.digests import digest
from segvcatch.format.printable import printable
from segvcatch.net.urls import basic_authorization, split_login
from segvcatch.privacy.secret_names import WEBHOOK_VARIABLE
from segvcatch.privacy.sending import mask

_PAUSE_SECONDS = 1.0  # Slack takes one message a second
_MAX_CHARACTERS = 1900  # Discord takes 2,000, and Slack 3,000 in a section
# A zero-width space goes within what some server would take for a mention, a link or the end of the code block.
_TRIGGERS = re.compile(r"[@<]|:(?=//)|\bwww(?=\.)|\](?=\()|`(?=`)", re.IGNORECASE)
_LABELLED_LINK = re.compile(r"(<[^\n<>|]*)\|(?=[^\n>|]*>)")  # Mattermost rewrites <a|b> even in a code block
_SLACK_HOSTS = (".slack.com", ".slack-gov.com")
_DISCORD_PATH = re.compile(r"/api(/v\d+)?/webhooks/\d+/[\w-]+/?")  # it takes Slack's format only below this


class Webhook:
    """Its path is its secret, so no message holds more of the URL than the host."""

    def __init__(self, url: str) -> None:
        address, login = split_login(url)
        parts = urlsplit(address)
        if _DISCORD_PATH.fullmatch(parts.path):
            address = parts._replace(path=parts.path.rstrip("/") + "/slack").geturl()
        self._endpoint = Endpoint(address, basic_authorization(login), WEBHOOK_VARIABLE)
        self._is_slack = (parts.hostname or "").endswith(_SLACK_HOSTS)
        self.label = parts.netloc
        self.key = digest(address)[:12]

    def pack(self, lines: list[str]) -> Payload:
        text = "\n".join(printable(mask(line)) for line in lines)
        text = _TRIGGERS.sub("\\g<0>\u200b", _LABELLED_LINK.sub("\\1\N{BROKEN BAR}", text))
        if self._is_slack:  # it demands entities, which the others show as they are in a code block
            text = html.escape(text, quote=False)
        if len(text) > _MAX_CHARACTERS:
            text = re.sub(r"&\w*$", "", text[:_MAX_CHARACTERS]) + "…"
        # Slack shows the block, and parses nothing in it. The other servers show the text, as Markdown.
        message = {
            "text": f"```\n{text}\n```",
            "blocks": [{"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}],
            "link_names": False,
            "unfurl_links": False,
            "unfurl_media": False,
        }
        content = json.dumps(message).encode()
        return Payload(self._endpoint.address, content, {"Content-Type": "application/json"}, gzipped=False)

    def send(self, payload: Payload, timeout: float) -> float:
        answer = self._endpoint.post(payload, timeout)
        if answer.is_redirect:  # its target would repeat the secret
            raise SendError(f"HTTP {answer.status}, a redirect, which is not followed", "destination")
        self._endpoint.check(answer)
        return _PAUSE_SECONDS

    def probe(self, timeout: float) -> str:
        return self._endpoint.probe(timeout, may_redirect=True)  # Slack redirects whatever is not a POST
