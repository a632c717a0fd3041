"""The admin, used as a browser would use it."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from html.parser import HTMLParser

from django.db import connection, transaction
from django.db.models import Model
from django.test import Client

from teei.mentorship.models import Mentee, Mentor, Session
from teei.tutoring.models import Booking, Learner, Opening, Tutor
from tests.support.waiting import until
from tests.teei.programmes import minutes, person, someone_waits_for_a_lock


class Inputs(HTMLParser):
    """What a page's form would send if nobody touched it."""

    def __init__(self, page):
        super().__init__()
        self.data, self.select = {}, None
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "select":
            self.select = given["name"]
        elif tag == "option" and "selected" in given:
            self.data.setdefault(self.select, []).append(given["value"])
        elif tag == "input" and "name" in given and given["type"] != "submit":
            if given["type"] != "checkbox":
                self.data.setdefault(given["name"], []).append(given.get("value", ""))
            elif "checked" in given:
                self.data[given["name"]] = ["on"]


def typed(values):
    data = {}
    for name, value in values.items():
        if isinstance(value, datetime):
            data |= {f"{name}_0": value.date().isoformat(), f"{name}_1": f"{value:%T}"}
        else:
            data[name] = value.pk if isinstance(value, Model) else value
    return data


def address(row_or_model, page=""):
    meta, row = row_or_model._meta, f"{row_or_model.pk}/" if isinstance(row_or_model, Model) else ""
    return f"/admin/{meta.app_label}/{meta.model_name}/{row}{page and f'{page}/'}"


class Staff:
    def __init__(self, client):
        self.client = client

    def read(self, row_or_model):
        return self.client.get(address(row_or_model, "change" if isinstance(row_or_model, Model) else "")).text

    def open(self, url):
        """Returns the form's Save button, which takes what was typed and returns the next page."""
        untouched = Inputs(self.client.get(url).text).data

        def save(**values):
            client = Client()
            client.cookies.update(self.client.cookies)
            return client.post(url, untouched | typed(values), follow=True).text

        return save

    def add(self, model, **values):
        return self.open(address(model, "add"))(**values)

    def edit(self, row, **values):
        return self.open(address(row, "change"))(**values)

    def act(self, action, *rows, **data):
        data |= {"action": action, "_selected_action": [row.pk for row in rows]}
        return self.client.post(address(type(rows[0])), data, follow=True).text

    def delete(self, row):
        return self.client.post(address(row, "delete"), {"post": "yes"}, follow=True).text

    def delete_from_the_list(self, *rows):
        return self.act("delete_selected", *rows, post="yes")

    def request(self, starts_in):
        self.add(Opening, tutor=person(Tutor), starts_at=minutes(starts_in), request_for=person(Learner))
        return Booking.objects.latest("pk")

    def lesson(self, starts_in):
        self.act("accept", self.request(starts_in))
        return Booking.objects.latest("pk")

    def session(self, starts_in):
        times = {"starts_at": minutes(starts_in), "ends_at": minutes(starts_in + 45)}
        self.add(Session, mentor=person(Mentor), mentee=person(Mentee), **times)
        return Session.objects.latest("pk")


def at_once(first, second):
    """`second` goes as far as it can before `first` commits. Returns its result."""

    def on_its_own_connection():
        try:
            return second()
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as pool:
        with transaction.atomic():
            first()
            later = pool.submit(on_its_own_connection)
            until(lambda: later.done() or someone_waits_for_a_lock())
        return later.result()
