from tests.sdk.conftest import client, start, worker  # noqa: F401
