"""The arguments are `enqueue` or `work`, and the server's address."""

import sys

import django
from django.conf import settings
from django.core.management import call_command

from benchmarks.clients.interfaces.orders import serve_on_threads

role, address = sys.argv[1:]
settings.configure(
    INSTALLED_APPS=["dueline.django", __package__],
    TASKS={"default": {"BACKEND": "dueline.django.Backend", "OPTIONS": {"address": address}}},
)
django.setup()
if role == "work":
    call_command("dueline_work", "--capacity=16")
else:
    # A task can be declared only once Django is set up.
    from benchmarks.clients.interfaces.django_site.tasks import echo

    serve_on_threads(lambda data: echo.enqueue(**data))
