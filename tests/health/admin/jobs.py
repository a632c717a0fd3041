from teei.jobs import GiveUp, job
from tests.club.models import Member

MARKUP = "<img src=x onerror=\"document.title='pwned'\"><b>bold</b> & 'so' on"
SECRET = "s3cret-argument"


@job
def fine(run, *_):
    return {"said": MARKUP}


@job(attempts=2, backoff=0, critical_after=1, time_limit=60)
def broken(run, *_):
    raise RuntimeError(MARKUP)


@job(backoff=600)
def backing_off(run):
    raise RuntimeError("not yet")


@job
def partial(run):
    run.degrade("half of it")


@job(at_most_once=True)
def payout(run):
    pass


@job
def fan_out(run):
    for number in range(3):
        fine.using(key=f"child {number} {MARKUP}").enqueue(SECRET)


@job
def walk(run):
    def visit(member):
        if member.name == "bad":
            raise ValueError(MARKUP)

    run.sweep(Member.objects.order_by("pk"), visit, limit=5, on_error="continue", name=MARKUP)


@job
def share(run, number):
    run.progress(number, 10, MARKUP)
    if number == 3:
        raise GiveUp(MARKUP)


@job
def flow(run):
    run.step(MARKUP, run.progress, 1, 2, MARKUP)
    run.wait([run.start(share, number) for number in range(10)], on_error="continue")
    run.wait([run.start(backing_off.using(name=MARKUP))])
