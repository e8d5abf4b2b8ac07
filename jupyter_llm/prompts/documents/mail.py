"""An e-mail's headers, text and attachments."""

from __future__ import annotations

import email
import email.policy
from typing import Any, NamedTuple

from .web import html_as_markdown

_HEADERS = ("From", "To", "Cc", "Date", "Subject")


class Mail(NamedTuple):
    text: str
    attachments: list[tuple[str, bytes]]  # each a name and its content


def read_eml(data: bytes) -> Mail:
    message: Any = email.message_from_bytes(data, policy=email.policy.default)
    headers = {name: message[name] for name in _HEADERS}
    bodies = []
    attachments = []
    parts = [message]
    while parts:
        part = parts.pop(0)
        if part.get_content_type() == "message/rfc822":
            attachments.append(
                (f"{part.get_filename('forwarded').removesuffix('.eml')}.eml", bytes(part.get_content()))
            )
        elif part.get_content_type() == "multipart/alternative":
            bodies.append(part.get_body(("html", "plain")))  # only the first has tables
        elif part.is_multipart():
            parts[:0] = part.iter_parts()
        elif part.get_content_type() in ("text/plain", "text/html") and not part.get_filename():
            bodies.append(part)
        elif part.is_attachment() or part.get_content_maintype() != "image":
            attachments.append((part.get_filename("attachment"), part.get_payload(decode=True)))
    return Mail(_text(headers, "\n\n".join(map(_body, filter(None, bodies)))), attachments)


def _body(part: Any) -> str:
    if part.get_content_subtype() == "html":
        return html_as_markdown(part.get_payload(decode=True), part.get_content_charset())
    return str(
        part.get_content(errors="replace") if part.get_content_charset() else part.get_payload(decode=True).decode()
    )


def read_msg(data: bytes) -> Mail:
    """Outlook's own format."""
    import oxmsg

    message = oxmsg.Message.load(data)
    recipients = ", ".join(f"{each.name} <{each.email_address}>" for each in message.recipients)
    headers = {"From": message.sender, "To": recipients, "Date": message.sent_date, "Subject": message.subject}
    body = html_as_markdown(message.html_body) if message.html_body else message.body
    attachments = [(each.file_name or "attachment", each.file_bytes or b"") for each in message.attachments]
    return Mail(_text(headers, body or ""), attachments)


def _text(headers: dict[str, Any], body: str) -> str:
    lines = "\n".join(f"{name}: {value}" for name, value in headers.items() if value)
    return f"{lines}\n\n{body}".replace("\r\n", "\n").strip()
