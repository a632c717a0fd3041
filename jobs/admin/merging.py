"""A form that was open while its row changed saves only what its own user changed."""

import hashlib
from contextlib import suppress
from typing import Any

from django import forms
from django.template.loader import render_to_string
from django.utils.safestring import mark_safe
from django.utils.text import Truncator

from teei.jobs import conf


class MergingForm(forms.ModelForm):
    """A three-way merge of what the page showed, what was typed, and what is stored now.

    The page sends `shown` back as `_shown`. A request without it is compared with what is stored.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        #: The labels of the fields that somebody else changed, and this user did not.
        self.kept: list[str] = []
        self._clashes: dict[str, str] = {}

    def cautions(self) -> list[str]:
        """What its user must agree to before a valid form is saved."""
        return []

    def agreed_to(self) -> object:
        """What an agreement rests on, beyond the words of the cautions."""
        return None

    @property
    def shown(self) -> str:
        stored = {bound.name: _version(bound, bound.initial) for bound in self}
        untold = {name: version for name, version in self._clashes.items() if name not in self.errors}
        return " ".join(f"{name}:{version}" for name, version in (stored | untold).items())

    @property
    def changed_data(self) -> list[str]:
        return [bound.name for bound in self if _version(bound, bound.data) != _version(bound, bound.initial)]

    def full_clean(self) -> None:
        if not self.is_bound:
            return super().full_clean()
        if self.instance.pk:
            self._merge()
        super().full_clean()
        for name in self._clashes:
            self.add_error(
                name,
                f"Since you opened this page, this was changed to {_in_words(self[name])}. Save again to replace that.",
            )
        if not self.errors and (cautions := self.cautions()):
            self._ask(cautions)
        return None

    def store(self, *also: str) -> None:
        """Only what was changed: others write the row too, and a form rounds times to the second."""
        columns = {field.name for field in self.instance._meta.concrete_fields}
        changed = {*also, *self.changed_data} & columns
        self.instance.save(using=conf.database(), update_fields=changed if self.instance.pk else None)

    def _merge(self) -> None:
        shown = dict(each.partition(":")[::2] for each in self.data.get("_shown", "").split())
        self.data = self.data.copy()  # type: ignore[attr-defined]
        for bound in self:
            stored, typed = _version(bound, bound.initial), _version(bound, bound.data)
            if stored in (shown.get(bound.name, stored), typed):
                continue
            if typed == shown[bound.name]:
                self.data.update(_as_posted(bound))
                self.kept.append(str(bound.label))
            else:
                self._clashes[bound.name] = shown[bound.name]

    def _ask(self, cautions: list[str]) -> None:
        """As an error, so that a project's own template shows it too."""
        agreement = _digest([cautions, self.agreed_to()])
        if self.data.get("_agreed") != agreement:
            question = render_to_string("teei_jobs/agree.html", {"agreement": agreement})
            self.add_error(None, forms.ValidationError([*cautions, mark_safe(question)]))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


def _version(bound: forms.BoundField, value: Any) -> str:
    """The same for a stored value as for what a browser makes of it."""
    return _digest(_text(bound.field, value))


def _text(field: Any, value: Any) -> str:
    if isinstance(field, forms.MultiValueField):
        parts = value if isinstance(value, list) else field.widget.decompress(value)
        return " ".join(map(_text, field.fields, parts)).strip()
    with suppress(forms.ValidationError):
        value = value if isinstance(field, forms.ModelChoiceField) else field.to_python(value)
    return "\n".join(str("" if value is None else value).strip().splitlines())


def _as_posted(bound: forms.BoundField) -> dict[str, Any]:
    widget: Any = bound.field.widget
    if isinstance(widget, forms.MultiWidget):
        names = [bound.html_name + suffix for suffix in widget.widgets_names]  # type: ignore[attr-defined]
        return {name: part or "" for name, part in zip(names, widget.decompress(bound.initial) or (), strict=True)}
    return {bound.html_name: "" if bound.initial is None else bound.initial}


def _in_words(bound: forms.BoundField) -> str:
    field, value = bound.field, bound.initial
    text = field.to_python(value) if isinstance(field, forms.ModelChoiceField) else _text(field, value)
    return f"“{Truncator(str(text)).chars(200)}”" if text else "nothing"
