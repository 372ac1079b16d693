"""Extraction of a HiDeS field's matrices from its torch module, the field's only definition."""

from typing import Any

import torch
from torch import Tensor, nn

from ..hides import HiDeS

# Above these sizes, matrix products dominate the run time, and torch computes those efficiently.
MAX_INPUT_SIZE, MAX_WIDTH = 256, 256


def is_exportable(field: HiDeS) -> bool:
    return (
        type(field) is HiDeS  # a subclass may be nonlinear outside its network
        and len(field.network) > 1
        and field.input_scale.is_cpu
        and field.input_scale.dtype == torch.float32
        and field.linear.in_features <= MAX_INPUT_SIZE
        and all(len(weights) <= MAX_WIDTH for weights in field.network.parameters())
    )


def _extract_linear_maps(field: HiDeS) -> tuple[Tensor, Tensor, Tensor]:
    """Return A, B and C, the linear maps around the network of `field`.

    The network maps z A to y, and the derivative is y B + (z, products) C, where z is the state and
    the context. The field is linear in all of these, so its responses to unit vectors are the rows
    of the matrices.
    """
    input_size = field.network.get_parameter("0.weight").shape[1]
    output_size = field.linear.out_features
    dim = output_size // field.learned
    state_size, modulator_count = len(field.input_scale) * dim, field.modulators
    unit_vectors = torch.eye(output_size + input_size, dtype=torch.float32)
    pairs = (
        unit_vectors[output_size : output_size + state_size, None]
        + unit_vectors[output_size + state_size : output_size + state_size + modulator_count]
    )
    y, x, context = torch.cat((unit_vectors, pairs.flatten(0, 1))).split(
        (output_size, state_size, input_size - state_size), dim=1
    )
    network_inputs = []

    def replace_output(network: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        network_inputs.append(inputs[0])
        return y

    with field.network.register_forward_hook(replace_output):
        derivatives = field(None, x.unflatten(1, (-1, dim)), context).flatten(1)
    y_response, z_response, pair_response = derivatives.split(
        (output_size, input_size, state_size * modulator_count)
    )
    product_response = pair_response - (
        z_response[:state_size, None] + z_response[state_size : state_size + modulator_count]
    ).flatten(0, 1)
    return (
        network_inputs[0][output_size : output_size + input_size],
        y_response,
        torch.cat((z_response, product_response)),
    )


def export_matrices(field: HiDeS) -> list[Tensor]:
    """Return each layer's differentiable (inputs, outputs) matrix, in `runge_kutta` tape order."""
    input_map, output_map, skip_map = _extract_linear_maps(field)
    first_layer, *middle_layers, last_layer = (
        layer for layer in field.network if isinstance(layer, nn.Linear)
    )
    return [
        torch.cat((first_layer.bias[None], input_map @ first_layer.weight.T)),
        *(torch.cat((layer.weight.T, layer.bias[None])) for layer in middle_layers),
        torch.cat((last_layer.weight.T @ output_map, last_layer.bias[None] @ output_map, skip_map)),
    ]
