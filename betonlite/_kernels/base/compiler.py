"""Numba's compiler, arranged so that a kernel and all that it calls are optimised once, together.

Left to itself, Numba optimises each function with all its callees, and makes machine code of it, though only the
kernel's is ever run. It also compiles a function again for each constant that is passed to it, and searches all that it
knows of an operator at each use of it.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import codegen, compiler, registry, typed_passes, untyped_passes
from numba.core.typing import templates
from numba.extending import lower_builtin

from .builtins import REPLACEMENTS

# These passes take time for every function, and serve only features that kernels do without.
_NEEDLESS_PASSES = (
    untyped_passes.InlineClosureLikes,
    untyped_passes.InlineInlinables,
    typed_passes.InlineOverloads,
    typed_passes.NopythonRewrites,
)
_STACK_ALIGNMENT = 32  # bytes, as in a vector


class LeanCompiler(compiler.CompilerBase):
    """Numba's usual passes, without those for closures and array expressions."""

    def define_pipelines(self) -> list[Any]:
        self.state.typingctx = _QuickTyping()
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [entry for entry in pipeline.passes if entry[0] not in _NEEDLESS_PASSES]
        pipeline.finalize()
        return [pipeline]


class _QuickTyping:
    """Numba's typing context, as type inference sees it while a kernel compiles."""

    def __getattr__(self, name: str) -> Any:
        return getattr(registry.cpu_target.typing_context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        return _signature_of_call(function, tuple(arguments), tuple(keywords.items()))

    def resolve_value_type(self, value: Any) -> Any:
        return REPLACEMENTS.get(id(value)) or registry.cpu_target.typing_context.resolve_value_type(value)


@functools.cache
def _signature_of_call(function: Any, arguments: tuple[Any, ...], keywords: tuple[tuple[str, Any], ...]) -> Any:
    return registry.cpu_target.typing_context.resolve_function_type(function, arguments, dict(keywords))


class _UnoptimisedLibrary(codegen.JITCodeLibrary):
    """Holds a function as plain LLVM IR, for its callers to link in."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.blocks and "alwaysinline" not in function.attributes:
                # A loop in a function of its own has all the registers to itself. The vectors that still do not fit
                # go to the stack, and are slow there if they straddle two cache lines.
                function.attributes.add("noinline")
                function.attributes.alignstack = _STACK_ALIGNMENT
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def make_callable_from_kernels(function: Callable[..., Any], must_inline: bool) -> None:
    """Teach Numba to compile calls of `function`. It is compiled once for each set of argument types, at first use."""

    @functools.cache
    def compiled(argument_types: tuple[Any, ...]) -> Any:
        return _compile_to_ir(function, argument_types, must_inline)

    class Typing(templates.AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            parameters = inspect.signature(function)
            in_order = parameters.bind(*arguments, **keywords).args
            return compiled(tuple(map(types.unliteral, in_order))).signature.replace(pysig=parameters)

    def emit_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = compiled(signature.args)
        context.add_linking_libs([callee.library])
        # Kernels raise no exceptions, so the status needs no check.
        _status, result = context.call_internal_no_propagate(builder, callee.fndesc, signature, arguments)
        return result

    templates.infer_global(function, types.Function(Typing))
    lower_builtin(function, types.VarArg(types.Any))(emit_call)


def make_callable_by_address(callee: Any, signature: Any, variable: str) -> None:
    """Teach Numba to compile calls of `callee`, whose machine code is at the address that a global `variable` holds."""

    class Typing(templates.ConcreteTemplate):
        key = callee
        cases = (signature,)

    def emit_call(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        function_type = context.call_conv.get_function_type(signature.return_type, signature.args)
        module = builder.module
        address = module.globals.get(variable) or ir.GlobalVariable(module, function_type.as_pointer(), variable)
        function = builder.load(address)
        _status, result = context.call_conv.call_function(
            builder, function, signature.return_type, signature.args, arguments
        )
        return result

    templates.infer_global(callee, types.Function(Typing))
    lower_builtin(callee, types.VarArg(types.Any))(emit_call)


def _compile_to_ir(function: Callable[..., Any], argument_types: tuple[Any, ...], must_inline: bool) -> Any:
    flags = compiler.Flags()
    flags.no_compile = True
    flags.no_cpython_wrapper = True
    flags.no_cfunc_wrapper = True
    flags.nrt = False
    flags.error_model = "numpy"
    flags.forceinline = must_inline
    typing_context = registry.cpu_target.typing_context
    target_context = registry.cpu_target.target_context
    library = _UnoptimisedLibrary(target_context.codegen(), function.__qualname__)
    return compiler.compile_extra(
        typing_context, target_context, function, argument_types, None, flags, {}, library, LeanCompiler
    )
