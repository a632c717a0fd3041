import pytest
from django.db import connection

from teei.jobs.testing.snapshot import Snapshot

AWKWARD = """
CREATE TABLE "Odd 100%" (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, t text, raw bytea, doc json, tags text[],
    twice int GENERATED ALWAYS AS (id * 2) STORED
);
CREATE TABLE child (parent int REFERENCES "Odd 100%" ON DELETE CASCADE);
CREATE TABLE audit (at timestamptz);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO audit VALUES (now()); RETURN NULL; END';
CREATE TRIGGER audit AFTER INSERT OR DELETE ON "Odd 100%" FOR EACH ROW EXECUTE FUNCTION audit();
INSERT INTO "Odd 100%" (t, raw, doc, tags) VALUES (E'it''s "50%s", \\\\ 雪\\n', '\\x00ff', '{"a": null}', '{x,NULL}');
INSERT INTO child VALUES (1);
"""
ADD = """INSERT INTO "Odd 100%" (t) VALUES ('')"""


def everything(cursor):
    cursor.execute(
        """SELECT *, (SELECT count(*) FROM child), (SELECT count(*) FROM audit) FROM "Odd 100%" ORDER BY 1"""
    )
    return cursor.fetchall()


@pytest.mark.django_db
def test_awkward_tables_come_back_exactly_with_their_sequences_and_triggers():
    with connection.cursor() as cursor:
        cursor.execute(AWKWARD)
        before, snapshot = everything(cursor), Snapshot()
        cursor.execute(ADD)
        changed = everything(cursor)
        snapshot.restore()
        assert everything(cursor) == before != changed
        cursor.execute(ADD)
        assert everything(cursor) == changed
