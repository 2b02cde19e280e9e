"""These tests need Django 6, and so Python 3.12 or later. `make test-versions` runs them."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import django
import pytest
from django.test import override_settings

from dueline import Client
from tests.cli.command import Service

PROJECT = Path(__file__).with_name("project")

sys.path.append(str(PROJECT))
with mock.patch.dict(os.environ, DJANGO_SETTINGS_MODULE="lab.settings"):
    django.setup()


@pytest.fixture
def configure(live_server):
    """`configure(**options)` sets the backend's options. Its address is the test's server."""
    with ExitStack() as overrides:

        def override(queues=("default", "mail"), **options):
            backend = {
                "BACKEND": "dueline.django.Backend",
                "QUEUES": list(queues),
                "OPTIONS": {"address": live_server.address, **options},
            }
            overrides.enter_context(override_settings(TASKS={"default": backend}))

        override()
        yield override


@pytest.fixture
def client(live_server):
    with Client(live_server.address) as connected:
        yield connected


@pytest.fixture
def manage(live_server):
    """`manage(*arguments)` starts a management command of the test project."""
    with ExitStack() as services:

        def start(*arguments):
            service = Service(
                *arguments,
                cwd=PROJECT,
                command=[sys.executable, "-m", "django"],
                DJANGO_SETTINGS_MODULE="lab.settings",
                LAB_ADDRESS=live_server.address,
            )
            return services.enter_context(service)

        yield start
