"""The Python SDK of Dueline: clients, workers, job builders and manifests."""

from typing import TYPE_CHECKING

from dueline._version import __version__ as __version__

if TYPE_CHECKING:
    from dueline._batch_task import BatchTask, batch_task
    from dueline._builder import JobBuilder
    from dueline._client.clients import AsyncClient, Client
    from dueline._client.endpoint import Tls
    from dueline._client.handles import AsyncRunHandle, RunHandle
    from dueline._client.new_run import NewRun
    from dueline._debounce import Debounce
    from dueline._embedded import embedded
    from dueline._errors import (
        AbortedError,
        AlreadyExistsError,
        DeadlineExceededError,
        DuelineError,
        FailedPreconditionError,
        InvalidArgumentError,
        ManifestError,
        NotFoundError,
        PermissionDeniedError,
        ResourceExhaustedError,
        RunFailedError,
        UnauthenticatedError,
        UnavailableError,
        UnimplementedError,
    )
    from dueline._handler import Handler, Task, task
    from dueline._job import Job
    from dueline._keys import RateLimit
    from dueline._manifest import AppManifest, AppScheduleManifest
    from dueline._manifest_file import load_manifest
    from dueline._payload import JobPayload
    from dueline._policies import AlertPolicy, MisfirePolicy, RetryPolicy
    from dueline._worker.batch_context import BatchContext
    from dueline._worker.context import AsyncContext, Context
    from dueline._worker.results import Cancelled, Failure, PermanentFailure, Snooze, Suspended
    from dueline._worker.worker import Worker
    from dueline._worker.workflow.naming import Step
    from dueline._worker.workflow.outcomes import (
        Arrival,
        ChildrenFailed,
        Dependency,
        SignalTimeout,
        StepFailed,
    )
    from dueline.v1.status_pb2 import CancelCause, JobState, JobStatus, Outcome

__all__ = [
    "AbortedError",
    "AlertPolicy",
    "AlreadyExistsError",
    "AppManifest",
    "AppScheduleManifest",
    "Arrival",
    "AsyncClient",
    "AsyncContext",
    "AsyncRunHandle",
    "BatchContext",
    "BatchTask",
    "CancelCause",
    "Cancelled",
    "ChildrenFailed",
    "Client",
    "Context",
    "DeadlineExceededError",
    "Debounce",
    "Dependency",
    "DuelineError",
    "FailedPreconditionError",
    "Failure",
    "Handler",
    "InvalidArgumentError",
    "Job",
    "JobBuilder",
    "JobPayload",
    "JobState",
    "JobStatus",
    "ManifestError",
    "MisfirePolicy",
    "NewRun",
    "NotFoundError",
    "Outcome",
    "PermanentFailure",
    "PermissionDeniedError",
    "RateLimit",
    "ResourceExhaustedError",
    "RetryPolicy",
    "RunFailedError",
    "RunHandle",
    "SignalTimeout",
    "Snooze",
    "Step",
    "StepFailed",
    "Suspended",
    "Task",
    "Tls",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "Worker",
    "batch_task",
    "embedded",
    "load_manifest",
    "task",
]

# Names load on first use: pytest imports this package at every start, and gRPC is slow to import.
_NAMES_BY_MODULE = {
    "_batch_task": ["BatchTask", "batch_task"],
    "_builder": ["JobBuilder"],
    "_client.clients": ["AsyncClient", "Client"],
    "_client.endpoint": ["Tls"],
    "_client.handles": ["AsyncRunHandle", "RunHandle"],
    "_client.new_run": ["NewRun"],
    "_debounce": ["Debounce"],
    "_keys": ["RateLimit"],
    "_embedded": ["embedded"],
    "_errors": [name for name in __all__ if name.endswith("Error")],
    "_job": ["Job"],
    "_manifest": ["AppManifest", "AppScheduleManifest"],
    "_manifest_file": ["load_manifest"],
    "_payload": ["JobPayload"],
    "_policies": ["AlertPolicy", "MisfirePolicy", "RetryPolicy"],
    "_worker.batch_context": ["BatchContext"],
    "_worker.context": ["AsyncContext", "Context"],
    "_worker.results": ["Cancelled", "Failure", "PermanentFailure", "Snooze", "Suspended"],
    "_worker.workflow.naming": ["Step"],
    "_worker.workflow.outcomes": [
        "Arrival",
        "ChildrenFailed",
        "Dependency",
        "SignalTimeout",
        "StepFailed",
    ],
    "_handler": ["Handler", "Task", "task"],
    "_worker.worker": ["Worker"],
    "v1.status_pb2": ["CancelCause", "JobState", "JobStatus", "Outcome"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        import importlib

        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                value = getattr(importlib.import_module(f"dueline.{module}"), name)
                globals()[name] = value
                return value
        raise AttributeError(f"module 'dueline' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


del TYPE_CHECKING
