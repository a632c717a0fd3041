from celery import shared_task

from tests.club.models import Note


@shared_task(bind=True)
def second_time_lucky(self):
    if not self.request.retries:
        raise self.retry(countdown=0)
    Note.write("lucky")
