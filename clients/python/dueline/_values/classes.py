"""Which classes a note of types may name, and how their names lead back to them."""

import functools
import importlib
import operator
from collections.abc import Iterator
from typing import Any

from dueline._values.parts import LostPart

# A child process knows the program's main module by the second name.
_MAIN = ("__main__", "__mp_main__")


def name_of(cls: type) -> str:
    return f"{'__main__' if cls.__module__ in _MAIN else cls.__module__}:{cls.__qualname__}"


class Classes:
    """The classes that an annotation names, with their subclasses."""

    def __init__(self, schema: Any = None, *, may_import: bool, home: str = "__main__") -> None:
        """
        Args:
            schema: The annotation's schema, from pydantic.
            may_import: Allows any class that can be imported. This is for what a handler wrote,
                and never for a run's data, whose sender must not choose what code is loaded.
            home: The module of the function, which is `__main__` to a program that is run from it.
        """
        self._schema = schema
        self.may_import = may_import
        self._home = home

    @functools.cached_property
    def _declared(self) -> set[type]:
        named = (each.get("cls") or each.get("function") for each in nodes_of(self._schema))
        return {each for each in named if isinstance(each, type)}

    def name(self, cls: type) -> str:
        """Raises LostPart if the name would not lead a reader back to the class."""
        name = name_of(cls)
        try:
            if self.find(name) is cls:
                return name
        except LookupError:
            pass
        remedy = "define it at the top level of a module, or " if self.may_import else ""
        raise LostPart(f"would lose its class; {remedy}name {cls.__name__} in the annotation")

    def find(self, name: str) -> Any:
        """Raises LookupError."""
        module, _, path = name.partition(":")
        related = {each for cls in self._declared for each in _with_subclasses(cls)}
        namesakes = [each for each in related if each.__qualname__ == path]
        if len(namesakes) > 1 or (namesakes and self.may_import and module != "__main__"):
            namesakes = [each for each in namesakes if name_of(each) == name]
        if namesakes:
            return namesakes[0]
        # Importing a package's `__main__` would run it as a program.
        if self.may_import and not module.endswith(".__main__"):
            for each in (module, self._home) if module == "__main__" else (module,):
                try:
                    return operator.attrgetter(path)(importlib.import_module(each))
                except (ImportError, AttributeError):
                    pass
        raise LookupError(f"this program has no class {name}")


def nodes_of(schema: Any) -> Iterator[dict[Any, Any]]:
    """Every dict in a pydantic schema."""
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    if isinstance(schema, list | tuple):
        for each in schema:
            yield from nodes_of(each)


def _with_subclasses(cls: type) -> Iterator[type]:
    yield cls
    subclasses: list[type] = type.__subclasses__(cls)
    for each in subclasses:
        yield from _with_subclasses(each)
