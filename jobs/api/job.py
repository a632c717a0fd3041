"""What `@job` returns. A job may be declared before Django is set up, so whatever needs models is imported late."""

from collections.abc import Callable, Coroutine, Iterable, Sequence
from datetime import datetime, timedelta
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Generic, NoReturn, ParamSpec, TypeVar

from celery import Task
from celery.canvas import Signature

from teei.jobs.api.canvas import JobSignature
from teei.jobs.policies import registry
from teei.jobs.policies.declaration import Declaration

if TYPE_CHECKING:
    from teei.jobs.api.enqueuing import Call
    from teei.jobs.api.handle import Handle
    from teei.jobs.effects.keys import Key

P = ParamSpec("P")
R = TypeVar("R")

if TYPE_CHECKING:

    class _Generic(Generic[P, R]): ...

else:

    class _Generic:
        """Not the real one, which a project's base class may have before `Task` or after it: no order suits both."""

        __class_getitem__ = classmethod(GenericAlias)


class Job(_Generic[P, R], Task):
    """A Celery task whose calls are runs. `P` is its function's arguments after `run`, and `R` its result."""

    name: str
    declaration: Declaration

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "Handle":
        """Store a run in the caller's transaction."""
        return self.using().enqueue(*args, **kwargs)

    def enqueue_many(self, calls: Iterable[Sequence[Any]], key: "Callable[..., Key] | None" = None) -> "list[Handle]":
        """Store a run for each tuple of arguments, all or none. `key` is called with each run's arguments."""
        return self.using().enqueue_many(calls, key)

    def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, "Handle"]:
        """Store a run from async code, where no transaction is open: it commits alone."""
        return self.using().aenqueue(*args, **kwargs)

    def using(
        self,
        *,
        key: "Key | None" = None,
        run_after: datetime | timedelta | float | None = None,
        name: "Key | None" = None,
        partition: "Key | None" = None,
        debounce: "Key | None" = None,
        priority: int = 0,
    ) -> "Call[P]":
        """Options for one `enqueue` or `run.start`. A repeated `key` adds no run. A `name` identifies a child."""
        from teei.jobs.api.enqueuing import Call

        return Call(self, key, run_after, name=name, partition=partition, debounce=debounce, priority=priority)

    def apply_async(self, args: Any = None, kwargs: Any = None, **options: Any) -> "Handle | None":  # pyright: ignore
        """Enqueue. None is for the tick of a stock beat beside an owner, which must do nothing."""
        from teei.jobs.api import calls

        return calls.apply_async(self, args, kwargs, **options)

    def apply_base(self, args: Any, kwargs: Any, **options: Any) -> Any:
        """The base class's own `apply_async`, which the engine calls once for each run. Not for a project to call."""
        if self.soft_time_limit:
            registry.align_time_limits(self)
        return super().apply_async(args, kwargs, **options)

    def signature(self, args: Any = None, *more: Any, **options: Any) -> Signature:
        return JobSignature(self, args, *more, **{"app": self.app, **options, "subtask_type": JobSignature.TYPE})

    def retry(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"{self.name} is a job: raise an error, or jobs.RetryLater, and its attempts= decides.")

    if TYPE_CHECKING:  # These stay the base class's own, and reach `apply_async` and the task's body.

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
            """Run it here, and raise its errors."""
            raise NotImplementedError

        def delay(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle:  # pyright: ignore
            """Store a run in the caller's transaction."""
            raise NotImplementedError


class _Rebasing(type):
    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
        if not bases:
            return super().__new__(cls, name, bases, namespace)
        base = namespace["declaration"].celery_options.get("base") or namespace["app"].Task
        return type(name, (Job, base), namespace)


class OnTheProjectsBase(metaclass=_Rebasing):
    """Give this to Celery as `base`, and the task's class derives from `Job` and then from the project's base class.

    That class cannot be named sooner: each app has its own, and the app may not exist when the job is declared.
    """
