"""A tensor function captured as one CUDA graph, with NumPy inputs and output."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

WARM_UP_COUNT = 3  # initializes cuBLAS before the capture, as torch's documentation advises


def _allocate_pinned(shape: Sequence[int]) -> Tensor:
    return torch.zeros(shape, dtype=torch.float32, pin_memory=True)


class CudaGraphFunction:
    """A CUDA graph that includes the host-device copies: one launch and one sync per call.

    `function` must not synchronize with the GPU or branch on a tensor's value. Its tensors are
    float32, and `shapes` lists the shapes of its inputs.
    """

    @torch.no_grad()
    def __init__(
        self, function: Callable[..., Tensor], shapes: Sequence[Sequence[int]], device: torch.device
    ) -> None:
        # The graph stores only addresses, so this object must keep the weights and buffers alive.
        self._function = function
        self._host_inputs = [_allocate_pinned(shape) for shape in shapes]
        self._device_inputs = [tensor.to(device) for tensor in self._host_inputs]
        self._stream, self._graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(self._stream):
            for _ in range(WARM_UP_COUNT):
                shape = function(*self._device_inputs).shape
        self._host_output = _allocate_pinned(shape)
        with torch.cuda.graph(self._graph, stream=self._stream):
            for device_input, host_input in zip(
                self._device_inputs, self._host_inputs, strict=True
            ):
                device_input.copy_(host_input, non_blocking=True)
            self._host_output.copy_(function(*self._device_inputs), non_blocking=True)
        self._inputs, self._output = (
            [tensor.numpy() for tensor in self._host_inputs],
            self._host_output.numpy(),
        )

    def __call__(self, *values: Any) -> Any:
        """Replay the graph on `values`. The next call overwrites the returned array."""
        for input_array, value in zip(self._inputs, values, strict=True):
            input_array[...] = value
        with torch.cuda.stream(self._stream):
            self._graph.replay()
        self._stream.synchronize()
        return self._output
