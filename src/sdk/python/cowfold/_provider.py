"""What the library calls: a connection to `cowfold api`, or the fake."""

import functools
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import (Any, Literal, NamedTuple, Optional, Protocol, TypeVar, Union, get_args,
                    get_origin, get_type_hints)

from ._generated import ErrorCode

T = TypeVar("T")
Json = dict[str, Any]
Code = Union[ErrorCode, Literal["unavailable", "disconnected"]]


class CowfoldError(Exception):
    """Every failure of the library. `cause` says what went wrong, and `hint` what to do."""

    def __init__(self, code: Code, cause: str, hint: str = "") -> None:
        super().__init__(code, cause, hint)
        self.code, self.cause, self.hint = code, cause, hint

    def __str__(self) -> str:
        return f"{self.cause}\nhint: {self.hint}" if self.hint else self.cause


class Piece(NamedTuple):
    """One step of a call's input or output. An `entry` begins a file, directory or link."""
    data: bytes = b""
    stream: Literal["stdout", "stderr"] = "stdout"
    entry: Optional[Json] = None


Source = AsyncIterator[Piece]
Sink = Callable[[Piece], Awaitable[None]]  # The sender is held up until it returns.


class Provider(Protocol):
    async def call(self, method: str, params: Json, source: Optional[Source] = None,
                   sink: Optional[Sink] = None) -> Json:
        """Makes one call of cowfold-api(7)."""

    def hold(self) -> Callable[[], None]:
        """Keeps the provider open until the function that it returns is called."""


@functools.lru_cache(maxsize=1024)
def camel(name: str) -> str:
    return re.sub(r"_([a-z])", lambda found: found[1].upper(), name)


def encode(options: Mapping[str, Any]) -> Json:
    return {camel(name): value for name, value in options.items() if value is not None}


_fields: Callable[[Any], dict[str, Any]] = functools.cache(get_type_hints)


def _decode(kind: Any, value: Any) -> Any:
    if get_origin(kind) is Union:
        return _decode(get_args(kind)[0], value)
    if get_origin(kind) is list:
        return [_decode(get_args(kind)[0], item) for item in value]
    return decode(kind, value) if hasattr(kind, "__dataclass_fields__") else value


def decode(kind: type[T], result: Json, **more: Any) -> T:
    """Makes a dataclass of a result. Keys that only a later cowfold knows are dropped."""
    known = {name: _decode(hint, result[camel(name)]) for name, hint in _fields(kind).items()
             if result.get(camel(name)) is not None}
    return kind(**known, **more)
