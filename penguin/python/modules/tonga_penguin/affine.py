"""Quasi-affine expressions, as sorted sums of atoms. support/affine.c simplifies them further."""

from __future__ import annotations

from .nodes import BAD_OPERANDS, Node, RefusalError, axes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Atom = tuple[Any, ...]  # its kind, then an axis, a register or two operands
    Form = tuple[int, tuple[tuple[Atom, int], ...]]  # a constant, and atoms with coefficients

AXIS, REGISTER, FLOOR_DIV, MODULO, MIN, MAX = range(6)  # AffineTermKind
REGISTER_COUNT = 64
REGISTER_RANGE = (-(2**31), 2**31 - 1)


class NeedsValueError(BaseException):
    """Python wanted the value of an expression."""

    tonga_code = BAD_OPERANDS

    def __init__(self, form: Form, may_peel: bool = False) -> None:
        super().__init__("this needs a number, and has a value that is only known on the chip")
        self.may_peel = may_peel  # the first and last iterations may be the only odd ones
        self.form = form
        raised.append(self)


# So that the tracer hears of one even if the user's code catches it.
raised: list[NeedsValueError] = []


def form_of(value: Any) -> Form:
    if type(value) is AffineExpr:
        return value.form
    return value.__index__(), ()


def from_form(form: Form) -> Any:
    return AffineExpr(form) if form[1] else form[0]


def from_atom(*atom: Any) -> AffineExpr:
    return AffineExpr((0, ((atom, 1),)))


def add_scaled(left: Form, right: Form, scale: int) -> Form:
    constant = left[0] + scale * right[0]
    if not right[1]:
        return constant, left[1]
    terms = dict(left[1])
    for atom, coefficient in right[1]:
        terms[atom] = terms.get(atom, 0) + scale * coefficient
    return constant, tuple(sorted(term for term in terms.items() if term[1]))


def atom_range(atom: Atom) -> tuple[int, int]:
    kind = atom[0]
    if kind in (AXIS, REGISTER):
        return axes[atom[1]].range if kind == AXIS else REGISTER_RANGE
    low, high = form_range(atom[1])
    if kind == FLOOR_DIV:
        return low // atom[2], high // atom[2]
    if kind == MODULO:
        return 0, atom[2] - 1
    pick = min if kind == MIN else max
    other_low, other_high = form_range(atom[2])
    return pick(low, other_low), pick(high, other_high)


def form_range(form: Form) -> tuple[int, int]:
    low = high = form[0]
    for atom, coefficient in form[1]:
        ends = [coefficient * end for end in atom_range(atom)]
        low += min(ends)
        high += max(ends)
    return low, high


def value_range(value: Any) -> tuple[int, int]:
    return form_range(value.form) if type(value) is AffineExpr else (value, value)


def leaves(form: Form) -> set[Atom]:
    """The axes and registers that it reads."""
    found = set()
    for atom, _ in form[1]:
        if atom[0] in (AXIS, REGISTER):
            found.add(atom)
        else:
            found |= leaves(atom[1]) | (leaves(atom[2]) if atom[0] in (MIN, MAX) else set())
    return found


def evaluate(form: Form, values: dict[int, int]) -> int:
    """With the given value for each axis."""
    total = form[0]
    for (kind, first, *second), coefficient in form[1]:
        if kind == REGISTER:
            raise NeedsValueError(form)
        if kind == AXIS:
            value = values[first]
        elif kind in (FLOOR_DIV, MODULO):
            value = divmod(evaluate(first, values), second[0])[kind == MODULO]
        else:
            value = (min if kind == MIN else max)(evaluate(f, values) for f in (first, *second))
        total += coefficient * value
    return total


class AffinePredicate(Node):
    """expr >= 0, or expr == 0. `negated` is only for Python's own tests."""

    def __init__(self, expr: Any, is_equality: bool = False, negated: bool = False) -> None:
        super().__init__(expr=expr, is_equality=is_equality, negated=negated)

    def __bool__(self) -> bool:
        raise NeedsValueError(form_of(self.expr), may_peel=True)

    def __eq__(self, other: object) -> bool:
        return bool(self) == other

    __int__ = __index__ = __hash__ = __bool__


def compare(difference: Any, is_equality: bool = False, negated: bool = False) -> Any:
    """A bool if the ranges of the axes decide it."""
    low, high = value_range(difference)
    if high < 0 or (is_equality and low > 0):
        return negated
    if low == high or (low >= 0 and not is_equality):
        return not negated
    return AffinePredicate(difference, is_equality, negated)


class AffineExpr:
    def __init__(self, form: Form) -> None:
        self.form = form

    def __index__(self) -> int:
        raise NeedsValueError(self.form)

    def number(self, *_: object) -> Any:
        raise NeedsValueError(self.form)

    __float__ = __hash__ = __truediv__ = __rtruediv__ = __pow__ = __rpow__ = number
    __rfloordiv__ = __rmod__ = __and__ = __rand__ = __or__ = __ror__ = __xor__ = number
    __rxor__ = __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __abs__ = number
    __str__ = __repr__ = __format__ = number

    # A kernel that asks whether its loop variable is an int must hear that it is.
    __class__ = int  # type: ignore[assignment]

    def operand(self, other: Any) -> Form:
        if type(other) is AffineExpr:
            return other.form
        return (other.__index__() if hasattr(other, "__index__") else self.number()), ()

    def divisor(self, other: Any) -> int:
        constant, terms = self.operand(other)
        return self.number() if terms or constant < 1 else constant

    def __add__(self, other: Any) -> Any:
        return from_form(add_scaled(self.form, self.operand(other), 1))

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return from_form(add_scaled(self.form, self.operand(other), -1))

    def __rsub__(self, other: Any) -> Any:
        return from_form(add_scaled(self.operand(other), self.form, -1))

    def __neg__(self) -> Any:
        return self * -1

    def __mul__(self, other: Any) -> Any:
        scale, terms = self.operand(other)
        return self.number() if terms else from_form(add_scaled((0, ()), self.form, scale))

    __rmul__ = __mul__

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        divisor = self.divisor(other)
        constant, terms = self.form
        whole = tuple((atom, scale // divisor) for atom, scale in terms if scale % divisor == 0)
        rest = (constant % divisor, tuple(term for term in terms if term[1] % divisor))
        quotient = from_form((constant // divisor, whole))
        low, high = form_range(rest)
        if low // divisor == high // divisor:
            return quotient + low // divisor, from_form(rest) - low // divisor * divisor
        return quotient + from_atom(FLOOR_DIV, rest, divisor), from_atom(MODULO, rest, divisor)

    def __floordiv__(self, other: Any) -> Any:
        return divmod(self, other)[0]

    def __mod__(self, other: Any) -> Any:
        return divmod(self, other)[1]

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __eq__(self, other: object) -> Any:
        return other is not None and compare(self - other, True)

    def __ne__(self, other: object) -> Any:
        return other is None or compare(self - other, True, True)

    def __ge__(self, other: Any) -> Any:
        return compare(self - other)

    def __gt__(self, other: Any) -> Any:
        return compare(self - other - 1)

    def __le__(self, other: Any) -> Any:
        return compare(-self + other)

    def __lt__(self, other: Any) -> Any:
        return compare(-self + other - 1)


def minimum(left: Any, right: Any) -> Any:
    return from_atom(MIN, form_of(left), form_of(right))


def maximum(left: Any, right: Any) -> Any:
    return from_atom(MAX, form_of(left), form_of(right))


def make_axis(lb: Any, ub: Any, stride: int = 1) -> AffineExpr:
    low, high = value_range(lb)[0], value_range(ub)[1] - 1
    if type(lb) is int and stride > 0:
        high -= (high - low) % stride
    axes.append(Node(lb=lb, ub=ub, stride=stride, range=(low, max(low, high))))
    return from_atom(AXIS, len(axes) - 1)


def axis_index(axis: Any) -> int:
    constant, terms = form_of(axis)
    if constant or len(terms) != 1 or terms[0][0][0] != AXIS or terms[0][1] != 1:
        raise RefusalError(BAD_OPERANDS, "a Loop takes an AffineAxis")
    return int(terms[0][0][1])


def make_register(number: int) -> AffineExpr:
    if not 0 <= number < REGISTER_COUNT:
        raise RefusalError(BAD_OPERANDS, f"a sequencer has {REGISTER_COUNT} registers")
    return from_atom(REGISTER, number)
