from django.apps import AppConfig
from django.tasks.backends.dummy import DummyBackend
from django.tasks.backends.immediate import ImmediateBackend

from dueline.django._backend import DuelineTask

# Settings for tests and development often name these backends, and the project's tasks must still
# import there. This cannot wait for `ready`, since models may import tasks.
DummyBackend.task_class = ImmediateBackend.task_class = DuelineTask


class DuelineConfig(AppConfig):
    name = "dueline.django"
    label = "dueline"
    verbose_name = "Dueline"
