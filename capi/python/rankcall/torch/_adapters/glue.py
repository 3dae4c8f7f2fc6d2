"""Small tools for reaching into a framework."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ... import ArgumentError, StateError


@dataclass
class Accessors:
    """Turns two functions into an object that can be part of a Guard's state."""

    state_dict: Callable[[], Any]
    load_state_dict: Callable[[Any], object]


def attributes(owner: object, *names: str) -> Accessors:
    def load(saved: dict[str, Any]) -> None:
        for name, value in saved.items():
            setattr(owner, name, value)

    return Accessors(lambda: {name: getattr(owner, name) for name in names}, load)


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Changes an attribute of one object, and leaves its class alone."""
    before = {name: vars(owner)[name]} if name in vars(owner) else {}
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name)
        vars(owner).update(before)


def wrapped(owner: object, name: str, wrapper: Callable[..., Any]) -> Any:
    """As `replaced`, for a method. The wrapper's first argument is the method that it replaces."""
    return replaced(owner, name, functools.partial(wrapper, getattr(owner, name)))


def refuse(unsupported: Mapping[str, object]) -> None:
    """Raises for the first of the named features that is in use."""
    for feature, is_used in unsupported.items():
        if is_used:
            raise ArgumentError(f"a Guard cannot resume a job with {feature}")


def refuse_second_run(has_ended: bool, remedy: str) -> None:
    """Refuses to train again, since a second run would resume from the first one's end and do nothing."""
    if has_ended:
        raise StateError(f"this Guard's job has trained to its end, and a directory holds one job: {remedy}")


def merged(found: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The objects that an adapter has found, and those that the user has given."""
    if taken := sorted(found.keys() & given.keys()):
        raise ArgumentError(f"state[{taken[0]!r}] needs another name, because the adapter uses this one")
    return {**found, **given}
