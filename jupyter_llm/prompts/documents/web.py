"""A web page as Markdown, without its scripts and styles. Nothing that it links to is fetched."""

from __future__ import annotations

import warnings

import bs4
import markdownify

_UNSEEN = ["script", "style", "template", "svg", "noscript"]


def html_as_markdown(html: bytes | str, encoding: str | None = None) -> str:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bs4.UnusualUsageWarning)
        page = bs4.BeautifulSoup(html, "lxml", from_encoding=encoding)
    for element in page(_UNSEEN):
        element.extract()
    for picture in page("img"):  # its address may hold the whole picture
        picture.replace_with(str(picture.get("alt", "")))
    for title in page("title"):
        title.name = "h1"
    converter = markdownify.MarkdownConverter(
        heading_style="atx", escape_underscores=False, escape_asterisks=False, table_infer_header=True
    )
    return converter.convert_soup(page).strip()
