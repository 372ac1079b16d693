"""Stages: kernels that other compiled code calls through a function pointer.

A caller holds no copy of a stage's code. So each stage is compiled and cached separately, an edit
recompiles only the stages whose modules import it, and a stage that a configuration never reaches
is never compiled. `load_stage` must precede the first call from compiled code.
"""

import ctypes
from collections.abc import Callable
from functools import cached_property, update_wrapper
from typing import Any, cast

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.typing.templates import infer_global, make_concrete_template
from numba.extending import lower_builtin

from .decorators import kernel
from .numba_types import get_annotated_types


class Stage:
    """A kernel with exactly the signature that the annotations of `function` give."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        update_wrapper(self, function)
        argument_types = get_annotated_types(function)
        self._signature = argument_types.pop("return")(*argument_types.values())
        self._dispatcher: Any = kernel(function, **options)
        self._name = f"{function.__module__}.{function.__qualname__}"
        self.code_address = ctypes.c_void_p()  # null until the stage is loaded
        binding.add_symbol(self._name, ctypes.addressof(self.code_address))
        template = make_concrete_template(self._name, self, [self._signature])
        infer_global(self, types.Function(template))
        lower_builtin(self, *self._signature.args)(self._generate_call)

    @cached_property
    def entry_point(self) -> Callable[..., Any]:
        """The compiled function. It does not check its arguments' types, which takes 0.5 us."""
        entry_point = self._dispatcher.compile(self._signature)
        self._dispatcher.disable_compile()
        result = self._dispatcher.overloads[self._signature.args]
        self.code_address.value = result.library.get_pointer_to_function(
            result.fndesc.llvm_func_name
        )
        return entry_point

    def __call__(self, *args: Any) -> Any:
        load_stage(self)
        return self._dispatcher(*args)

    def _generate_call(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        module, convention = builder.module, context.call_conv
        pointer_type = convention.get_function_type(
            signature.return_type, signature.args
        ).as_pointer()
        address = module.globals.get(self._name) or ir.GlobalVariable(
            module, pointer_type, self._name
        )
        pointer = builder.load(address)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, pointer)):
            convention.return_user_exc(builder, RuntimeError, (f"{self._name} is not loaded",))
        status, value = convention.call_function(
            builder, pointer, signature.return_type, signature.args, args
        )
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value


def stage[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Compile `function` as a stage that Python may also call.

    Numba's DISABLE_JIT leaves it interpreted, so that its branch coverage can be measured.
    """
    return function if config.DISABLE_JIT else cast(F, Stage(function, **options))


def internal_stage[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` as a stage that only compiled code may call, which compiles faster."""
    return stage(function, no_cpython_wrapper=True)


def load_stage[F: Callable[..., Any]](function: F) -> F:
    """Load the stage `function` from the cache, or compile it. Return its unchecked entry point."""
    return function if config.DISABLE_JIT else cast(F, cast(Stage, function).entry_point)
