import pytest
from django.urls import reverse

from teei.operations.models import FeatureFlag
from teei.tutoring import tasks
from teei.tutoring.models import Tutor
from tests.teei.programmes import last_run, person, queued_mail

pytestmark = pytest.mark.django_db(transaction=True)


def test_each_run_reads_its_flag_afresh():
    FeatureFlag.objects.create(feature="digest")
    counts = []
    for on in (True, False, True):
        person(Tutor)
        FeatureFlag.objects.update(on=on)
        tasks.send_digests()
        counts.append(queued_mail())
    assert counts == [1, 1, 3]


@pytest.mark.parametrize(
    ("feature", "job"),
    [
        ("digest", "send_digests"),
        ("lifecycle-emails", "deliver_lifecycle_emails"),
        ("push", "retry_pushes"),
        ("recording-deletion", "delete_recordings"),
        ("win-back", "win_back_learners"),
    ],
)
def test_a_run_that_was_switched_off_says_so_in_the_list_of_runs(feature, job, admin_client):
    FeatureFlag.objects.create(feature=feature, on=False)
    getattr(tasks, job)()
    assert f"the {feature} flag is off" in last_run(getattr(tasks, job)).result
    assert f"the {feature} flag is off" in admin_client.get(reverse("admin:teei_jobs_run_changelist")).text
