"""A stand-in for one of Slack's incoming webhooks, with the limits and the answers that Slack documents."""

import json
import re
import time

from tests.jobs.outbox.servers import answer

PATH = "/services/T0AAAAAAA/B0BBBBBBB/verysecrettoken"
#: It splits a text that is longer than this.
LONGEST_TEXT = 4000
ERRORS = {
    "invalid_payload": 400,
    "no_text": 400,
    "action_prohibited": 403,
    "invalid_token": 403,
    "posting_to_general_channel_denied": 403,
    "no_service": 404,
    "channel_not_found": 404,
    "channel_is_archived": 410,
    "rollup_error": 500,
}


class Slack:
    """It takes one message a second, and allows no burst."""

    def __init__(self, server):
        self.server, self.url = server, server.url + PATH
        server.replies = [self.reply]
        #: What the channel's members read, and whom or what a <...> in it called on.
        self.shown, self.mentions = [], []
        #: What it answered to each request.
        self.answers = []
        #: One of `ERRORS`, to give to every request.
        self.error = None
        self.retry_after, self.closed_until = 1, 0

    def limit_for(self, seconds):
        self.retry_after, self.closed_until = seconds, time.monotonic() + seconds

    def reply(self, handler):
        word = self.take(self.server.received[-1])
        self.answers.append(word)
        if word == "rate_limited":
            answer(429, word.encode(), {"Retry-After": self.retry_after})(handler)
        else:
            answer(ERRORS.get(word, 200), word.encode())(handler)

    def take(self, request):
        if self.error or request.path != PATH:
            return self.error or "no_service"
        if time.monotonic() < self.closed_until:
            return "rate_limited"
        try:
            text = json.loads(request.body).get("text")
        except ValueError:
            return "invalid_payload"
        if not text:
            return "no_text"
        self.limit_for(1)
        self.mentions += re.findall(r"<(.*?)>", text)
        for start in range(0, len(text), LONGEST_TEXT):
            part = text[start : start + LONGEST_TEXT]
            self.shown.append(part.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"))
        return "ok"
