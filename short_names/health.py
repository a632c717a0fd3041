"""The short name of `teei.health`. A module and not a package, so that it shares no file with a project's `health`."""

from teei import short_names

short_names.give(__name__)
