"""A mutable class whose fields and methods compiled code can use."""

from collections.abc import Callable
from functools import wraps
from inspect import isfunction
from typing import Any

from numba import types
from numba.cpython.listobj import ListInstance
from numba.experimental import structref
from numba.extending import intrinsic, overload, overload_method

from .decorators import SUBROUTINE_OPTIONS, kernel
from .numba_types import get_annotated_types


@intrinsic
def _create_list_fields(_: Any, struct: Any) -> Any:
    """Assign an empty list to each list field. Numba cannot infer the type of a literal `[]`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for name, field_type in struct.field_dict.items():
            if isinstance(field_type, types.List):
                empty_list = ListInstance.allocate(context, builder, field_type, 0).value
                set_field = context.get_setattr(name, types.void(struct, field_type))
                set_field(builder, (args[0], empty_list))
                context.nrt.decref(builder, field_type, empty_list)
        return context.get_dummy_value()

    return types.void(struct), generate_code


def _rename_as_method[F: Callable[..., Any]](function: F, owner: type, name: str) -> F:
    """Give a closure the identity of `owner.name`, which names its symbols and its cache entry."""
    function.__module__, function.__qualname__ = owner.__module__, f"{owner.__name__}.{name}"
    return function


def _create_allocator(owner: type) -> Any:
    def allocate(struct_type: Any) -> Any:
        self = structref.new(struct_type)
        _create_list_fields(self)
        return self

    return staticmethod(kernel(_rename_as_method(allocate, owner, "__new__")))


@intrinsic(prefer_literal=True)
def _read_field(_: Any, struct: Any, name: Any) -> Any:
    """Read a field. Numba's `getattr` adds one reference too many, which leaks the value."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        getattr_implementation = context.get_getattr(struct, name.literal_value)
        return getattr_implementation(context, builder, struct, args[0], name.literal_value)

    return struct.field_dict[name.literal_value](struct, name), generate_code


def _create_field_property(owner: type, name: str) -> property:
    def read_field(self: Any) -> Any:
        return _read_field(self, name)

    return property(kernel(_rename_as_method(read_field, owner, name)))


def _register_implementation(register: Callable[..., Any], function: Callable[..., Any]) -> None:
    register(wraps(function)(lambda *_: function))


class Struct(structref.StructRefProxy):
    """A class with compiled methods, like Numba's `jitclass`, but cacheable.

    The annotations declare the fields, which start as zero or as an empty list. Python can read the
    fields and call the methods.
    """

    def __new__(cls, *_: Any) -> Any:
        return cls._allocate(cls._numba_type_)

    def __init_subclass__(cls) -> None:
        fields, module_name = list(get_annotated_types(cls).items()), cls.__module__

        def initialize_type(self: Any) -> None:
            types.StructRef.__init__(self, fields)
            self.name = f"{module_name}.{cls.__name__}"  # else every symbol would list every field

        namespace = {
            "__module__": module_name,
            "__qualname__": f"{cls.__name__}.Type",
            "__init__": initialize_type,
        }
        cls.Type = structref.register(type(cls.__name__, (types.StructRef,), namespace))
        struct_type = cls._numba_type_ = cls.Type()
        structref.define_boxing(cls.Type, cls)
        for name, _ in fields:
            setattr(cls, name, _create_field_property(cls, name))
        for name, method in list(vars(cls).items()):
            if isfunction(method):
                setattr(cls, name, kernel(method))
                _register_implementation(
                    overload_method(cls.Type, name, jit_options=SUBROUTINE_OPTIONS), method
                )
        initialize, cls._allocate = cls.__init__, _create_allocator(cls)

        def construct(*args: Any) -> Any:
            self = structref.new(struct_type)
            _create_list_fields(self)
            initialize(self, *args)
            return self

        _register_implementation(
            overload(cls, jit_options=SUBROUTINE_OPTIONS),
            _rename_as_method(construct, cls, "construct"),
        )
