from celery import signature
from django.core import mail

from teei.jobs import job
from teei.jobs.outbox import call_job, send_mail, send_task, send_webhook
from teei.jobs.testing import assert_once, published
from tests.jobs.outbox.servers import answer


@job
def tell_everyone(run, url):
    send_mail(mail.EmailMessage("News", to=["ann@example.org"]), key="news")
    send_task(signature("elsewhere.news"), key="news")
    send_webhook(f"{url}/hook", {}, key="news", secret_setting=None)
    call_job(f"{url}/call", key="news")


def test_the_key_alone_makes_each_kind_go_out_once(transactional_db, web):
    web.replies = [answer(200, {"outcome": "succeeded"})]

    def sent():
        paths = [seen.path for seen in web.received]
        return len(mail.outbox), len(published()), paths.count("/hook"), paths.count("/call")

    assert_once(tell_everyone, args=[web.url], count=sent, expected=(1, 1, 1, 1), follow=True, reset=web.received.clear)
