"""The task that `make run` serves. Edit it while that is going, and the worker reloads."""

from dueline import Context, task


@task()
def greet(ctx: Context, name: str = "world") -> str:
    return f"Hello, {name}!"
