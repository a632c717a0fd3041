from importlib import import_module
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import ProgrammingError

from teei.jobs import db
from teei.jobs.compat import framework
from teei.jobs.errors import Refused
from teei.jobs.policies import registry
from teei.jobs.text import suggest, summary

#: Each is a module of `jobs.cli` with a docstring, `add_arguments(parser)` and `handle(command, **options)`.
ACTIONS = ("list", "run", "pause", "resume", "backfill", "retry", "stop", "cancel", "settle", "plan")
UNDEFINED_TABLE = "42P01"


class Command(BaseCommand):
    help = "See and operate jobs. `jobs ACTION --help` explains each action."

    def add_arguments(self, parser: CommandParser) -> None:
        def suggest_another(action: str) -> None:
            if action not in ACTIONS and (suggestion := suggest(action, ACTIONS)):
                parser.error(f"There is no action {action!r}.{suggestion}")

        actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
        framework.before_checking_choice(parser, actions, suggest_another)
        for name in ACTIONS:
            module = import_module(f"teei.jobs.cli.{name}")
            about = module.__doc__ or ""
            module.add_arguments(actions.add_parser(name, help=about.partition("\n")[0], description=about))

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        try:
            db.require_postgresql()
            registry.load()
            import_module(f"teei.jobs.cli.{action}").handle(self, **options)
        except (Refused, ImproperlyConfigured) as error:
            raise CommandError(error) from error
        except ProgrammingError as error:
            if getattr(error.__cause__, "sqlstate", None) != UNDEFINED_TABLE:
                raise
            raise CommandError(f"A table is missing. Run `manage.py migrate` first. {summary(error)}") from error
        except db.OUTAGE as error:
            raise CommandError(f"The database cannot be reached. {summary(error)}") from error
