"""Where the test kit watches an attempt. Outside the kit, each of these does nothing."""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

Deed = Literal["bookkeeping", "keys", "enqueue"]


class Witness:
    def performing(self, attempt: Any) -> AbstractContextManager[object]:
        """Around the job's own code, and the noting of how it ended."""
        return nullcontext()

    def writing(self, deed: Deed = "bookkeeping", digests: Collection[str] = ()) -> AbstractContextManager[object]:
        """Around a statement of ours that writes, with the keys that it asks for."""
        return nullcontext()

    def named(self, digest: str, key: str) -> None:
        """A key has been turned into its digest."""


present = Witness()
