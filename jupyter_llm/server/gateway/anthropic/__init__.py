"""Anthropic's API."""

from .messages import CountTokens, Messages

ROUTES = {"/v1/messages": Messages, "/v1/messages/count_tokens": CountTokens}
