"""NKIObject, whose subclasses are records whether or not they are dataclasses."""

from typing import Any


def is_field(name: str, value: object) -> bool:
    return not name.startswith("__") and not hasattr(value, "__get__") and not callable(value)


def fields_of(kind: type) -> dict[str, Any]:
    """Annotated names and plain class attributes, each with its dataclass field if it has one."""
    declared = getattr(kind, "__dataclass_fields__", {})
    names: dict[str, Any] = dict(declared)
    for base in reversed(kind.__mro__[:-1]):
        plain = [name for name, value in vars(base).items() if is_field(name, value)]
        for name in [*base.__annotations__, *plain]:
            names.setdefault(name, None)
    return {
        name: field
        for name, field in names.items()
        if not field or field._field_type.name != "_FIELD_CLASSVAR"
    }


def initialise(self: Any, /, *values: Any, **given: Any) -> None:
    """A field that is left out takes its default, or else None."""
    kind = type(self)
    if "__nki_fields__" not in vars(kind):
        kind.__nki_fields__ = fields_of(kind)
    fields = kind.__nki_fields__
    in_order = [name for name, field in fields.items() if not field or field.init]
    if len(values) > len(in_order) or given.keys() & in_order[: len(values)]:
        raise TypeError(f"{kind.__name__} takes {', '.join(in_order)}, each at most once")
    if fields and (unknown := given.keys() - fields.keys()):
        raise TypeError(f"{kind.__name__} has no field {min(unknown)}")
    given.update(zip(in_order, values, strict=False))
    for name, field in fields.items():
        if name not in given:
            has_factory = field and callable(field.default_factory)
            given[name] = field.default_factory() if has_factory else getattr(kind, name, None)
    passed = [
        given.pop(name)
        for name, field in fields.items()
        if field and field._field_type.name == "_FIELD_INITVAR"
    ]
    for name, value in given.items():
        object.__setattr__(self, name, value)
    self.__post_init__(*passed)


class NKIObject:
    """The base of the classes that a kernel may take as arguments."""

    __init__ = initialise

    def __init_subclass__(cls, **keywords: Any) -> None:
        """@dataclass keeps an __init__ that the class has of its own."""
        super().__init_subclass__(**keywords)
        kind: Any = cls
        if kind.__init__ is initialise:
            kind.__init__ = initialise

    def __post_init__(self) -> None:
        pass
