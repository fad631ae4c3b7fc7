"""FFCV-style operations as stages."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from .._pipeline.abilities import MovesPixels, RunsUserCode
from .._pipeline.context import Context
from .._pipeline.spec import Spec
from .._pipeline.stage import DatasetSource, Decoder, Source, StagePlan, Transform
from .._runtime.buffers import BufferPool
from .._util.reprs import call_repr
from ..cuda._devices import check_device
from ._code import Code, memory_read
from ._crops import GeneratedCrops
from ._operation import AllocationQuery, Operation, State

_SPARE_BUFFERS = 6
_PROTOCOL = ("generate_code", "declare_state_and_memory")
_Query = AllocationQuery | Sequence[Any] | None


def is_operation(stage: Any) -> bool:
    """Whether a stage follows FFCV's protocol. A subclass of a built-in stage does if it brings code of its own."""
    return any(hasattr(stage, method) for method in _PROTOCOL) and not isinstance(stage, type)


def as_transform(operation: Any) -> Transform:
    return _OperationTransform(operation)


def as_decoder(decoder: Any) -> Decoder:
    """Adapt a decoder that is written in FFCV's style. One of ours is returned as it is."""
    if is_operation(decoder):
        return _OperationDecoder(decoder)
    adapted: Decoder = GeneratedCrops(decoder) if hasattr(type(decoder), "get_crop_generator") else decoder
    return adapted


@dataclass(frozen=True)
class _InterpretedSpec(Spec):
    """Describes arrays after an operation that turned `jit_mode` off. It stays off for the operations that follow."""


class _GeneratedCode(NamedTuple):
    """What an operation has generated. `owner` is kept alive with it, so that its id cannot be used again."""

    run: Code
    fill_shared_memory: Code | None
    owner: object


@dataclass(frozen=True)
class _PlannedOperation:
    """An operation that has declared its output and its memory, and has generated its code."""

    operation: Any
    output: Spec
    code: _GeneratedCode
    own_memory: _Query
    shared_memory: _Query
    pools: dict[Any, BufferPool]

    def call(self, context: Context, batch: Any, *decoder_arguments: Any) -> Any:
        """Call the code with the arguments that FFCV would give it."""
        arguments = [batch, self._allocate(self.own_memory, "own", context), *decoder_arguments]
        if self.code.run.with_indices and not decoder_arguments:
            arguments.append(context.sample_ids.copy())
        fill = self.code.fill_shared_memory
        if fill is not None:
            shared, key = context.batch.shared, id(self.operation)
            if key not in shared:
                shared[key] = self._allocate(self.shared_memory, "shared", context)
                fill(context, shared[key])
            arguments.append(shared[key])
        result = self.code.run(context, *arguments, is_seeded=fill is None)
        if result is None:
            name = type(self.operation).__name__
            raise TypeError(f"{context.source.where}, {name}: its code returned None. Return the batch.")
        return result

    def _allocate(self, query: _Query, key: Any, context: Context) -> Any:
        if query is None:
            return None
        if not isinstance(query, AllocationQuery):
            return tuple(self._allocate(part, (key, number), context) for number, part in enumerate(query))
        shape = (len(context.ids), *map(int, query.shape))
        if isinstance(query.dtype, torch.dtype):
            return torch.empty(shape, dtype=query.dtype, device=query.device or "cpu")
        pool = self.pools.setdefault(key, BufferPool(_SPARE_BUFFERS))
        return pool.take(shape, query.dtype, context.batch_size)


class _Adapter(RunsUserCode):
    def __init__(self, operation: Any) -> None:
        if not all(hasattr(operation, method) for method in _PROTOCOL):
            raise TypeError(
                f"{type(operation).__name__} must define both generate_code and declare_state_and_memory, or neither. "
                "betonlite's own stages have neither to inherit."
            )
        self._operation = operation
        # This object stands for the adapter's place in the pipelines. The copies that each epoch makes share it.
        self._place = object()

    def __repr__(self) -> str:
        has_a_repr = any("__repr__" in vars(base) for base in type(self._operation).__mro__[:-1])
        return repr(self._operation) if has_a_repr else call_repr(self._operation)

    @property
    def _name(self) -> str:
        return type(self._operation).__name__

    def _call_method(self, name: str, *arguments: Any) -> Any:
        """Call an optional method. A subclass of a built-in stage has not inherited Operation's default for it."""
        method = getattr(type(self._operation), name, getattr(Operation, name))
        return method(self._operation, *arguments)

    def _plan_operation(self, given: State, source: Source, always_compiles: bool) -> _PlannedOperation:
        operation = self._operation
        self._call_method("accept_field", source.handler if isinstance(source, DatasetSource) else None)
        cells = source.column.cells if isinstance(source, DatasetSource) else None
        self._call_method("accept_globals", cells, memory_read)
        state, own_memory = operation.declare_state_and_memory(given)
        shared_memory = self._call_method("declare_shared_memory", given)

        # Code may depend on the state that it was generated for, so each place in the pipelines has its own.
        # Where the loader varies the shape of batches, so has each shape, and those share their buffers.
        key = (id(self._place), given.dtype, state.jit_mode, given.shape if source.batch_shape else None)
        pools = source.code.setdefault((id(self._place), "pools"), {}) if source.batch_shape else {}
        if key not in source.code:
            source.code[key] = self._generate_code(always_compiles or state.jit_mode, source.threads)
        kind = Spec if state.jit_mode else _InterpretedSpec
        shape = () if state.shape is None else state.shape
        output = kind(shape, state.dtype, device=check_device(state.device)).normalised()
        return _PlannedOperation(operation, output, source.code[key], own_memory, shared_memory, pools)

    def _generate_code(self, is_compiled: bool, threads: int) -> _GeneratedCode:
        fill = self._call_method("generate_code_for_shared_state")
        run = Code(self._operation.generate_code(), self._name, is_compiled, threads)
        return _GeneratedCode(run, Code(fill, self._name, is_compiled, threads) if fill else None, self._place)


class _OperationTransform(_Adapter, Transform, MovesPixels):
    def _moves_pixels(self) -> bool:
        return bool(getattr(self._operation, "moves_pixels", True))

    def _plan(self, spec: Spec, source: Source) -> StagePlan:
        is_compiled = isinstance(spec.dtype, np.dtype) and not isinstance(spec, _InterpretedSpec)
        # Numba has no float16, so FFCV's operations expect its bits as int16.
        hides_float16 = is_compiled and spec.dtype == np.float16
        dtype = np.dtype(np.int16) if hides_float16 else spec.dtype
        given = State(is_compiled, spec.device or torch.device("cpu"), spec.shape, dtype)
        planned = self._plan_operation(given, source, always_compiles=False)
        output = planned.output
        if hides_float16 and output.dtype == np.int16:
            output = replace(output, dtype=spec.dtype)

        def run(batch: Any, context: Context) -> Any:
            if not hides_float16:
                return planned.call(context, batch)
            result = planned.call(context, batch.view(np.int16))
            return result.view(np.float16) if getattr(result, "dtype", None) == np.int16 else result

        holds_gil = not planned.code.run.releases_gil
        return StagePlan(output.laid_out_like(spec), run, works_in_place=True, holds_gil=holds_gil)


class _OperationDecoder(_Adapter, Decoder):
    def _plan(self, source: DatasetSource) -> StagePlan:
        all_starts, all_sizes, owners = source.dataset.sorted_allocations
        data = source.dataset.data
        given = State(jit_mode=True, device=torch.device("cpu"), shape=None, dtype=np.dtype(np.uint8))
        planned = self._plan_operation(given, source, always_compiles=True)

        def run(_: None, context: Context) -> Any:
            if data.whole is not None:
                storage_state = (data.whole, all_starts, all_sizes, all_starts)
            else:  # Only the batch's own values can be at hand.
                is_wanted = np.isin(owners, context.ids)
                starts, sizes = all_starts[is_wanted], all_sizes[is_wanted]
                memory, offsets = (context.batch.data or data).packed(starts, sizes)
                storage_state = (memory, starts, sizes, offsets)
            return planned.call(context, context.ids.copy(), source.column.cells, storage_state)

        # The code may return a view of the file, so the batch is borrowed.
        return StagePlan(planned.output, run, holds_gil=not planned.code.run.releases_gil, is_borrowed=True)
