"""Read settings as people type them, and refuse bad ones by name."""

import ast
import dataclasses
import math
import pkgutil
import warnings
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, TypeVar, get_args

T = TypeVar("T")


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """``value`` as a float within ``[low, high]``. YAML reads ``1e-3`` as a string, so strings count."""
    try:
        result = float(value)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a number, got {value!r}") from None
    if not (math.isfinite(result) and low <= result <= high):
        limits = f"at least {low:g}" if high == math.inf else f"between {low:,} and {high:,}"
        raise ValueError(f"{name} must be {limits}, got {value!r}")
    return result


def integer(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> int:
    """``value`` as an int within ``[low, high]``; ``256.0`` and ``"1e5"`` count."""
    result = number(name, value, low, high)
    if not result.is_integer():
        raise ValueError(f"{name} must be a whole number, got {value!r}")
    return int(result)


def flag(name: str, value: Any) -> bool:
    """``value`` as a bool; ``"false"`` is false."""
    text = str(value).strip().lower()
    if text not in ("true", "false", "1", "0"):
        raise ValueError(f"{name} must be true or false, got {value!r}")
    return text in ("true", "1")


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """The one of ``options`` that ``value`` names, whatever its case and hyphens."""
    text = str(value).strip().lower().replace("-", "_")
    if text not in options:
        raise ValueError(f"{name} must be one of {', '.join(options)}; got {value!r}")
    return text


def keywords(name: str, value: Any) -> dict[str, Any]:
    """A mapping, also from ``"dict(a=1)"``, the way Zoo configs spell ``policy_kwargs``. Only literals are read."""
    if isinstance(value, str):
        try:
            node = ast.parse(value.strip(), mode="eval").body
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
                return {str(word.arg): ast.literal_eval(word.value) for word in node.keywords}
            value = ast.literal_eval(node)
        except (SyntaxError, ValueError):
            raise ValueError(f"{name} must be a dict of plain values, got {value!r}") from None
    if not (value is None or isinstance(value, Mapping)):
        raise ValueError(f"{name} must be a dict, got {value!r}")
    return dict(value or {})


def names(name: str, value: Any) -> list[str] | None:
    """A list of different names, also from one string with commas."""
    if value is None:
        return None
    result = [each.strip() for each in value.split(",")] if isinstance(value, str) else [str(each) for each in value]
    if len(set(result)) < len(result):
        raise ValueError(f"{name} must all differ, got {result}")
    return result


def component(name: str, value: Any, base: type[T], known: Mapping[str, type[T]]) -> type[T]:
    """A subclass of ``base``, given as itself, by its name among ``known``, or as ``"module.Class"`` in a config file."""
    if isinstance(value, str):
        if "." not in value:
            return known[choice(name, value, known)]
        try:
            value = pkgutil.resolve_name(value.strip())
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(f"Cannot import the {name} {value!r}: {error}") from None
    if not (isinstance(value, type) and issubclass(value, base)):
        raise ValueError(f"{name} must be one of {', '.join(known)}, or a subclass of {base.__name__}; got {value!r}")
    return value


def setting(default: Any, low: float = -math.inf, high: float = math.inf, options: Collection[str] = ()) -> Any:
    """A field of a :class:`Settings` dataclass, with its legal values."""
    return dataclasses.field(default=default, metadata={"range": (low, high), "options": options})


@dataclasses.dataclass(eq=False, kw_only=True)
class Settings:
    """A dataclass that converts and checks every field declared with :func:`setting`."""

    #: Settings that saved files may hold and that are now fixed, with their values.
    retired: ClassVar[dict[str, Any]] = {}

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            kinds = get_args(field.type) or (field.type,)
            if not field.metadata or (value is None and type(None) in kinds):
                continue
            if str in kinds:
                value = choice(field.name, value, field.metadata["options"])
            elif bool in kinds:
                value = flag(field.name, value)
            else:
                value = (integer if int in kinds else number)(field.name, value, *field.metadata["range"])
            setattr(self, field.name, value)


def build(cls: type[T], name: str, kwargs: Any, **defaults: Any) -> T:
    """Construct the dataclass ``cls`` from the user's argument called ``name``, laid over ``defaults``."""
    given = dict(keywords(name, kwargs))
    for key, fixed in getattr(cls, "retired", {}).items():
        if given.pop(key, fixed) != fixed:
            warnings.warn(f"{key} is no longer a setting of {cls.__name__}. Further learning uses {fixed}.", stacklevel=2)
    valid = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
    for key in given:
        if key not in valid:
            raise ValueError(f"Unknown key {key!r} in {name}. {cls.__name__} takes: {', '.join(valid)}")
    return cls(**{**defaults, **given})
