"""A stand-in for Evenhall, for the demo and the tests. It is not the partner: it moves each referral one step on."""

import json
from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

NEXT = {"referred": "enrolled", "enrolled": "completed"}


def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    try:
        status, report = "200 OK", report_on(environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0)))
    except (ValueError, KeyError, TypeError):
        status, report = "400 Bad Request", {"outcome": "failed", "reason": 'POST {"referrals": [...]} as JSON.'}
    start_response(status, [("Content-Type", "application/json")])
    return [json.dumps({"service": "A stand-in for Evenhall", **report}).encode()]


def report_on(body: bytes) -> dict[str, Any]:
    referrals = [
        {"reference": referral["reference"], "status": NEXT[referral["status"]]}
        for referral in json.loads(body)["referrals"]
    ]
    return {"outcome": "succeeded", "result": {"referrals": referrals}}
