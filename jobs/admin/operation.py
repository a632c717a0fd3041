"""An operation's page, for both admins: it says what will happen, asks why, does it, and says what was refused."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from teei.jobs.errors import Refused

REFUSALS_SHOWN = 10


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
        self.fields["why"].required = self.needs_reason
        self.fields["why"].help_text = "Optional. " * (not self.needs_reason) + "It is logged with your name."
        self.order_fields([name for name in self.fields if name != "why"])

    def apply(self, target: Any, **signature: Any) -> None:
        raise NotImplementedError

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
        done = []
        refusals: Counter[str] = Counter()
        for target in self.targets:
            try:
                self.apply(target, **self.signature(request))
                done.append(target)
            except Refused as refusal:
                refusals[str(refusal)] += 1
        shown = dict(refusals.most_common(REFUSALS_SHOWN))
        if not done:
            self.add_error(None, forms.ValidationError(list(shown)))
            return False
        messages.success(request, self.done.format(self.describe(done)))
        for reason, count in shown.items():
            messages.warning(request, f"Left {count:,} alone. {reason}")
        if more := refusals.total() - sum(shown.values()):
            messages.warning(request, f"Left {more:,} more alone.")
        return True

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
        """The caller has checked the user's permission. Only a POST can do anything."""
        try:
            form = make_form(request.POST if confirmed and request.method == "POST" else None)
        except Refused as refusal:
            messages.error(request, str(refusal))
            return redirect(back)
        if form.is_valid() and form.perform(request):
            return redirect(self.address(*form.destination) if form.destination else back)
        context |= {"frame": self.frame, "title": form.title, "form": form, "back": back}
        return self.page(request, form.template, context)

    def address(self, name: str, *args: Any) -> str:
        return reverse(f"admin:{name}", args=args, current_app=self.admin_site.name)
