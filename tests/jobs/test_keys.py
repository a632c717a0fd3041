"""The digest of a key, as a pure function."""

from datetime import UTC, date, datetime
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from teei.jobs.effects import keys
from tests.club.models import Note


def test_keys_of_one_fact_are_equal_and_others_apart():
    noon = datetime(2026, 7, 1, 12, tzinfo=UTC)
    assert keys.effect(noon) == keys.effect(noon.astimezone(ZoneInfo("Asia/Tokyo")))
    assert keys.effect((7, date(2026, 7, 1))) == keys.effect("7:2026-07-01")
    assert len({keys.effect(("a:b", "c")), keys.effect(("a", "b:c")), keys.effect("x", "sweep"), keys.effect("x")}) == 4
    assert keys.enqueued("x") != keys.effect("x")


def test_the_recipe_of_stored_keys_never_changes():
    assert UUID(keys.effect("booking:1")) == UUID("5e275d52728f703c1d43e716330f8ada")


@pytest.mark.parametrize("key", [None, "", (), Note(), 1.5, {"a"}])
def test_a_key_whose_text_could_vary_is_refused(key):
    with pytest.raises(TypeError, match="business fact"):
        keys.effect(key)
