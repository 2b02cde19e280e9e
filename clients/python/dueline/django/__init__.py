"""Dueline as a backend for the tasks of Django 6; `manage.py dueline_work` runs them."""

from dueline.django._backend import Backend
from dueline.django._sending import TasksNotSent

__all__ = ["Backend", "TasksNotSent"]
