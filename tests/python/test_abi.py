"""Holds the ctypes declarations to the headers, by having the C++ compiler check each one."""

import ctypes
import re
import struct
import subprocess

import pytest

import rankcall
from rankcall import _abi, _controller, _version, bus
from rankcall.bus import _variables
from rankcall.dgl import _message
from support import ROOT, VERSION

STRUCTS = {
    kind: "rankcall" + re.sub("([A-Z])", r"_\1", name).lower()
    for name, kind in vars(_abi).items()
    if isinstance(kind, type) and issubclass(kind, ctypes.Structure) and kind is not _abi.Sized
}

# A shape is a type without what ctypes does not say: const, and the target of an untyped pointer.
SHAPES = """
#include <type_traits>
#include "rankcall.h"
struct Any;
template <class C, class Py> struct Fits : std::is_same<C, Py> {};
template <class C, class Py> constexpr bool fits = Fits<std::remove_cv_t<C>, Py>::value;
template <class C> struct Fits<C *, Any *> : std::true_type {};
template <class C, class Py> struct Fits<C *, Py *> : std::bool_constant<fits<C, Py>> {};
template <> struct Fits<void, char> : std::true_type {};
template <class C, class Py, size_t N> struct Fits<C[N], Py[N]> : Fits<C, Py> {};
template <class R, class PyR, class... C, class... Py>
struct Fits<R(C...), PyR(Py...)> : std::bool_constant<fits<R, PyR> && (fits<C, Py> && ...)> {};
template <class T> using Same = T;
"""

SIMPLE = {None: "void", ctypes.c_char: "char", ctypes.c_char_p: "char *", ctypes.c_void_p: "Any *"}
SIMPLE |= {ctypes.c_float: "float", ctypes.c_double: "double"}
SIMPLE |= {
    getattr(ctypes, f"c_{sign}int{bits}"): f"{sign}int{bits}_t"
    for sign in ("", "u")
    for bits in (8, 16, 32, 64)
}


def shape(kind):
    if kind in SIMPLE or kind in STRUCTS:
        return SIMPLE.get(kind) or STRUCTS[kind]
    if issubclass(kind, ctypes.Array):
        return f"Same<{shape(kind._type_)}[{kind._length_}]>"
    if issubclass(kind, ctypes._Pointer):
        return f"{shape(kind._type_)} *"
    return f"{function_shape(kind._restype_, kind._argtypes_)} *"


def function_shape(result, parameters):
    return f"Same<{shape(result)}({', '.join(map(shape, parameters))})>"


def struct_claims(kind, name):
    yield f"sizeof({name}) == {ctypes.sizeof(kind)}"
    for field, of in (each for base in kind.__mro__ for each in vars(base).get("_fields_", ())):
        yield f"offsetof({name}, {field}) == {getattr(kind, field).offset}"
        yield f"fits<decltype({name}::{field}), {shape(of)}>"


def complaints(claims):
    source = SHAPES + "".join(f'static_assert({claim}, "{claim}");\n' for claim in claims)
    command = ["c++", "-std=c++17", "-fsyntax-only", f"-I{ROOT / 'include'}", "-xc++", "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    return done.stderr if done.returncode else ""


def test_structs():
    assert {_abi.ControllerConfig, _abi.Transport, _abi.BusVar, _abi.RpcPart, _abi.PsRows} <= STRUCTS.keys()
    assert not complaints(claim for each in STRUCTS.items() for claim in struct_claims(*each))


def test_functions():
    assert not complaints(
        f"fits<decltype(rankcall_{name}), {function_shape(result, parameters)}>"
        for name, (result, *parameters) in _abi.FUNCTIONS.items()
    )


def test_release_of_a_bus_message():
    release = function_shape(None, [ctypes.POINTER(_abi.BusMessage)])
    assert not complaints([f"fits<decltype(rankcall_bus_message_release), {release}>"])


@pytest.mark.parametrize(
    "kind, layout", [(_abi.DglMessage, _message.MESSAGE_LAYOUT), (_abi.DglTensor, _message.TENSOR_LAYOUT)]
)
def test_packed_layouts(kind, layout):
    fields = [getattr(kind, name) for name, _ in (*_abi.Sized._fields_, *kind._fields_)]
    ends = [struct.calcsize(layout.format[: count + 1]) for count in range(len(layout.format))]
    assert ends == [field.offset + field.size for field in fields]
    assert layout.size == ctypes.sizeof(kind)


def test_constants():
    values = {name: value for name, value in vars(_abi).items() if name.isupper() and type(value) is int}
    values |= {f"ERR_{code.name}" if code else "OK": code.value for code in _abi.Code}
    values |= {f"EVENT_{kind.upper()}": number for number, kind in _controller.EVENT_KINDS.items()}
    values |= {f"BUS_{kind.name}": kind.value for kind in bus.MessageType}
    values |= {f"BUS_{name.upper()}": number for name, number in _variables.TYPES.items()}
    assert not complaints(f"RANKCALL_{name} == {value}" for name, value in values.items())
    assert (rankcall.__version__, _abi.SONAME) == (VERSION, f"librankcall.so.{_version.VERSION[0]}")


def test_enums_of_the_parameter_server():
    ps = pytest.importorskip("rankcall.ps", exc_type=ImportError)
    assert not complaints(
        f"RANKCALL_PS_{each.name} == {each.value}" for each in (*ps.BarrierType, *ps.SaveMode)
    )


@pytest.mark.parametrize(
    "claim",
    [
        "fits<decltype(rankcall_call::timeout_ms), int32_t>",
        "fits<decltype(rankcall_call::groups), rankcall_group *>",
        "fits<decltype(rankcall_worker_start), int32_t(int64_t, rankcall_error *)>",
        "fits<decltype(rankcall_worker_start), int64_t(Any *, rankcall_error *)>",
    ],
)
def test_the_check_sees_a_mismatch(claim):
    assert "static assertion failed" in complaints([claim]).replace("static_assert", "static assertion")
