"""Keys, which outlive history, and the names they are kept under."""

from django.db import models

from teei.jobs.models.base import LOOSE, Model
from teei.jobs.models.runs import Run


class Key(Model):
    """A business fact that has had its effect, or its run. The digest lets a key be of any length."""

    pk = models.CompositePrimaryKey("job", "digest")
    job = models.TextField(help_text="The job's first name; see Alias.")
    digest = models.UUIDField()
    run = models.ForeignKey(Run, related_name="+", db_index=False, **LOOSE)
    created_at = models.DateTimeField()


class Alias(Model):
    """A name of a renamed job, and the name that its keys stay under. Old and new code thus share one set."""

    name = models.TextField(primary_key=True)
    root = models.TextField()

    @classmethod
    def family(cls, name: str) -> list[str]:
        """Every name that the job's history may be stored under."""
        root = cls.objects.filter(name=name).values("root")
        return list({name, *cls.objects.filter(root__in=root).values_list("name", flat=True)})
