"""A Numba pipeline for functions that only other compiled functions call.

Numba optimizes each function together with all of its callees, and emits machine code for them, so
a function at call depth d is processed d times. That was over half of the filter's compilation.
This pipeline stops at LLVM IR, which the calling kernel links and optimizes once.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _LinkOnlyLibrary(JITCodeLibrary):
    # There is no machine code in which to store a Python environment; only `objmode` needs one.
    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class LinkOnlyCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        codegen = self.state.targetctx.codegen()
        self.state.library = _LinkOnlyLibrary(codegen, function.__qualname__)
        return super().compile_extra(function)
