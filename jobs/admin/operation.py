"""An operation's page, for both admins: it says what will happen, asks why, does it, and says what was refused."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from teei.jobs.admin.once import once
from teei.jobs.errors import Refused

REFUSALS_SHOWN = 10


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


class Operation(forms.Form):
    """Its constructor raises `Refused` if there is nothing to ask."""

    verb: str
    noun: str
    #: The message afterwards, with a place for what it was done to.
    done: str
    explanation: str
    template = "teei_jobs/operation.html"
    #: The part of the page that shows `targets`.
    listing = ""
    #: The name and the arguments of the admin's page to go to afterwards, if not back.
    destination: tuple[Any, ...] = ()
    needs_reason = False

    why = forms.CharField(label="Reason why", required=False, max_length=1000)

    def __init__(self, targets: Sequence[Any], data: Any = None) -> None:
        super().__init__(data)
        self.targets = targets
        # None if no page asked first.
        shown = self.data.get("_shown")
        self._confirmed = None if shown is None else dict(each.partition(":")[::2] for each in shown.split())
        self.fields["why"].required = self.needs_reason
        self.fields["why"].help_text = "Optional. " * (not self.needs_reason) + "It is logged with your name."
        self.order_fields([name for name in self.fields if name != "why"])

    def apply(self, target: Any, **signature: Any) -> str | None:
        """May return a caveat: what to say of this target in place of `done`, which would mislead."""
        raise NotImplementedError

    def state_of(self, target: Any) -> object:
        """What must not change between the question and the answer. It is compared by its `repr`."""
        return None

    @cached_property
    def shown(self) -> str:
        """What this page asks about. It comes back with the answer."""
        return " ".join(f"{self._name(target)}:{_digest(self.state_of(target))}" for target in self.targets)

    def require_as_shown(self, target: Any) -> None:
        if self._confirmed is None:
            return
        if self._name(target) not in self._confirmed:
            raise Refused("It was not in the selection that you were shown.")
        if self._confirmed[self._name(target)] != _digest(self.state_of(target)):
            raise Refused("It has changed since you were shown it. Look again before you confirm.")

    def describe(self, targets: Sequence[Any]) -> str:
        """Some of its targets, in a sentence."""
        return self._count(len(targets))

    @property
    def title(self) -> str:
        return f"{self.verb} {self.describe(self.targets)}?" if len(self.targets) == 1 else f"{self.button}?"

    @property
    def button(self) -> str:
        return f"{self.verb} {self._count(len(self.targets))}"

    def signature(self, request: HttpRequest) -> dict[str, Any]:
        return {"who": request.user.get_username(), "why": self.cleaned_data["why"]}

    def perform(self, request: HttpRequest) -> bool:
        """Whether the page is finished with. One refusal does not stop the other targets."""
        done, caveats = [], []
        refusals: Counter[str] = Counter()
        for target in self.targets:
            try:
                self.require_as_shown(target)
                if caveat := self.apply(target, **self.signature(request)):
                    caveats.append(caveat)
                else:
                    done.append(target)
            except Refused as refusal:
                refusals[str(refusal)] += 1
        if gone := set(self._confirmed or ()) - set(map(self._name, self.targets)):
            refusals["It has been deleted, or has left the selection."] = len(gone)
        shown = dict(refusals.most_common(REFUSALS_SHOWN))
        if not done and not caveats:
            self.add_error(None, forms.ValidationError(list(shown)))
            return False
        if done:
            messages.success(request, self.done.format(self.describe(done)))
        for caveat in caveats[:REFUSALS_SHOWN]:
            messages.warning(request, caveat)
        if len(caveats) > REFUSALS_SHOWN:
            messages.warning(request, f"And {len(caveats) - REFUSALS_SHOWN:,} more like these.")
        for reason, count in shown.items():
            messages.warning(request, f"Left {count:,} alone. {reason}")
        if more := refusals.total() - sum(shown.values()):
            messages.warning(request, f"Left {more:,} more alone.")
        return True

    def _name(self, target: Any) -> str:
        return _digest(getattr(target, "pk", target))

    def _count(self, number: int) -> str:
        return f"the {self.noun}" if len(self.targets) == 1 else f"{number:,} {self.noun}{'s' * (number != 1)}"


class OperationPages(admin.ModelAdmin):
    #: The template that surrounds an operation's form. It has a block called `operation`.
    frame: str

    def page(self, request: HttpRequest, template: str, context: dict[str, Any]) -> HttpResponse:
        raise NotImplementedError

    def ask_then_do(
        self, request: HttpRequest, make_form: Callable[[Any], Operation], back: str, *, confirmed: bool, **context: Any
    ) -> HttpResponse:
        """The caller has checked the user's permission. Only a POST can do anything, and only once."""
        data = request.POST if confirmed and request.method == "POST" else None

        def answer() -> HttpResponse:
            try:
                form = make_form(data)
            except Refused as refusal:
                messages.error(request, str(refusal))
                return redirect(back)
            if form.is_valid() and form.perform(request):
                return redirect(self.address(*form.destination) if form.destination else back)
            page = {**context, "frame": self.frame, "title": form.title, "form": form, "back": back}
            return self.page(request, form.template, page)

        return answer() if data is None else once(request, answer, back)

    def response_action(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse | None:
        """For the list's actions that ask nothing first."""
        act = partial(super().response_action, request, *args, **kwargs)
        return act() if "_apply" in request.POST else once(request, act)

    def address(self, name: str, *args: Any) -> str:
        return reverse(f"admin:{name}", args=args, current_app=self.admin_site.name)
