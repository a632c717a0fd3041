from teei.evenhall.models import Referral

COURSES = ["Demo course: bookkeeping", "Demo course: web design", "Demo course: care work"]


def populate() -> None:
    for number in range(1, 7):
        Referral.objects.get_or_create(learner=f"Demo learner {number}", course=COURSES[number % len(COURSES)])
