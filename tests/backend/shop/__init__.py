"""An app that has Django's tasks, and no `@job`."""
