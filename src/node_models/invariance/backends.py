"""Backends that accelerate a tensor function by tracing its operations, including autodiff's."""

import warnings
from collections.abc import Callable
from operator import attrgetter
from tempfile import TemporaryDirectory
from typing import Any, Literal

import torch
from torch import Tensor
from torch._ops import OpOverload

from node_safety_controller.errors import InputError

Backend = Literal["eager", "traced", "compiled"]
aten = torch.ops.aten
VIEW_OPS = {op.default for op in (aten.alias, aten.expand, aten.view, aten._to_copy)}


def _simplify_graph(graph: Any) -> None:
    """Remove duplicate operations and no-op views from `graph`; autodiff records many of both."""
    call_nodes = [node for node in graph.nodes if isinstance(node.target, OpOverload)]
    if any(node.is_impure() or node.target._schema.is_mutable for node in call_nodes):
        return  # with in-place operations, two equal results may diverge later
    first_node_by_key: dict[str, Any] = {}
    for node in list(graph.nodes):
        if node.op == "get_attr":
            key = str(id(attrgetter(node.target)(graph.owning_module)))
        elif isinstance(node.target, OpOverload):
            key = f"{node.target} {node.args} {node.kwargs}"
        else:
            continue
        if _is_no_op(node):
            node.replace_all_uses_with(node.args[0])
        elif first_node_by_key.setdefault(key, node) is not node:
            node.replace_all_uses_with(first_node_by_key[key])
    graph.eliminate_dead_code()


def _is_no_op(node: Any) -> bool:
    if node.target not in VIEW_OPS:
        return False
    input_value, output_value = node.args[0].meta.get("val"), node.meta.get("val")
    if input_value is None or output_value is None:
        return False
    if node.target is aten._to_copy.default and input_value.stride() != output_value.stride():
        return False  # a later view may need the copy's layout
    return all(
        getattr(input_value, attribute) == getattr(output_value, attribute)
        for attribute in ("shape", "dtype", "device")
    )


def _lift_weights_to_inputs(graph: Any) -> list[Tensor]:
    """Append the weights to the inputs of `graph`, and return them.

    The compiler would otherwise copy them as constants and miss later training updates.
    """
    weights = []
    last_placeholder = [node for node in graph.graph.nodes if node.op == "placeholder"][-1]
    for node in list(graph.graph.nodes):
        node.meta.clear()
        is_literal = any(user.target is aten.lift_fresh_copy.default for user in node.users)
        if node.op == "get_attr" and not is_literal:
            weights.append(attrgetter(node.target)(graph))
            with graph.graph.inserting_after(last_placeholder):
                last_placeholder = graph.graph.placeholder(f"weight_{len(weights)}")
            node.replace_all_uses_with(last_placeholder)
            graph.graph.erase_node(node)
    graph.recompile()
    return weights


def _compile_graph(graph: Any, example: tuple[Tensor, ...]) -> Callable[..., Any]:
    """Compile `graph` with AOTInductor; torch.compile's per-call guards cost more than the step."""
    from torch._inductor import aoti_compile_and_package, aoti_load_package
    from torch._inductor.cpp_builder import get_cpp_compiler
    from torch._inductor.exc import InvalidCxxCompiler

    try:
        get_cpp_compiler()
    except InvalidCxxCompiler:
        raise InputError(
            "compile: no C++ compiler found; install g++, or set compile to false"
        ) from None
    weights = _lift_weights_to_inputs(graph)
    with TemporaryDirectory() as package_directory, warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # raised by torch's own code
        program = torch.export.export(graph, (*example, *weights))
        package_path = aoti_compile_and_package(
            program, package_path=f"{package_directory}/step.pt2"
        )
        run_compiled = aoti_load_package(package_path, run_single_threaded=True).loader.run
    return lambda *inputs: run_compiled([*inputs, *weights])


def trace_function(
    function: Callable[..., Any], example: tuple[Tensor, ...], backend: Backend
) -> Callable[..., Any]:
    """Return `function` on `backend`, for contiguous inputs of `example`'s shapes and dtypes."""
    if backend == "eager":
        return function
    from torch.fx.experimental.proxy_tensor import make_fx

    example = tuple(tensor.detach().clone() for tensor in example)  # inputs must not alias
    graph = make_fx(function)(*example)
    graph.graph.eliminate_dead_code()
    _simplify_graph(graph.graph)
    graph.recompile()
    if backend == "compiled" and not torch.is_grad_enabled():
        return _compile_graph(graph, example)
    return graph.forward
