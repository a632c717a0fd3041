"""Answering a page's form as a browser does."""

import html
import re


def hidden(page):
    """The hidden fields of the last form on a page: its token, and what it showed."""
    fields = {}
    form = page.text.rpartition("<form")[2]
    for name, value in re.findall(r'<input type="hidden" name="([^"]+)" value="([^"]*)"', form):
        fields.setdefault(name, []).append(html.unescape(value))
    return fields


def confirm(client, page, **typed):
    return client.post(page.wsgi_request.get_full_path(), {**hidden(page), "_apply": "1", **typed}, follow=True)
