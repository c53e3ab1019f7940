"""Lets the check run a model without leaving a trace in it."""

import copy
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

_SHARDING_WRAPPERS = {"FullyShardedDataParallel", "FSDPModule"}
_OPENED_WEIGHT = 0.02  # The usual spread of initial weights.


def unwrapped(model: nn.Module) -> nn.Module:
    """Without torch.compile and DDP, whose reducer would expect the gradients of a real step."""
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return unwrapped(model.module)
    inner = dict(model.named_children()).get("_orig_mod")
    return model if inner is None else unwrapped(inner)


def is_sharded(model: nn.Module) -> bool:
    """Whether ranks share the weights, as under FSDP or DeepSpeed's ZeRO 3, and so run each pass together."""
    kinds = {kind.__name__ for part in model.modules() for kind in type(part).__mro__}
    return bool(kinds & _SHARDING_WRAPPERS) or any(hasattr(each, "ds_id") for each in model.parameters())


@contextmanager
def isolated(model: nn.Module) -> Iterator[None]:
    """Inside, the model runs eagerly, with gradients on, and on stand-ins for its state.

    It keeps its mode, since a large model may not fit without the checkpointing of its training mode.
    """
    devices = {each.device.index for each in model.parameters() if each.is_cuda}
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.random.fork_rng(devices))
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        for part in model.modules():
            stack.callback(setattr, part, "training", part.training)
        if not is_sharded(model):  # A sharding wrapper must keep its own tensors and what it sets up.
            _use_stand_ins(model, stack)
        for part in model.modules():
            # A batch's statistics mix examples in any layout, and dropout could hide a leak.
            if isinstance(part, nn.modules.batchnorm._BatchNorm | nn.modules.dropout._DropoutNd):
                part.training = False
            elif isinstance(part, nn.RNNBase):
                part.training = True  # Otherwise cuDNN has no backward pass.
        yield


def _use_stand_ins(model: nn.Module, stack: ExitStack) -> None:
    generator = torch.Generator().manual_seed(0)
    parameters = {id(each): _frozen(each, generator) for each in model.parameters()}
    # Integer matrices are quantised weights, which are large and which no forward pass writes.
    buffers = {
        id(each): each.detach().clone()
        for each in model.buffers()
        if each.is_floating_point() or each.ndim < 2 or each.is_inference()
    }
    for part in model.modules():
        attributes = vars(part)
        stack.callback(_restore, attributes, dict(attributes))
        for name, item in attributes.items():
            if type(item) in (dict, OrderedDict, list, set):  # Hooks are among these.
                attributes[name] = copy.copy(item)
        for name, parameter in part._parameters.items():
            part._parameters[name] = parameters.get(id(parameter))
        for name, buffer in part._buffers.items():
            part._buffers[name] = buffers.get(id(buffer), buffer)


def _restore(attributes: dict[str, object], saved: dict[str, object]) -> None:
    attributes.clear()
    attributes.update(saved)


def _frozen(parameter: nn.Parameter, generator: torch.Generator) -> nn.Parameter:
    """A stand-in that takes no gradient. It shares the parameter's memory unless it has to differ."""
    if type(parameter) is not nn.Parameter:
        return parameter  # Such as a quantised weight, which is more than its values.
    values = parameter.detach().clone() if parameter.is_inference() else parameter.detach()
    if parameter.requires_grad and not values.is_meta and (zeros := values == 0).any():
        # A branch that starts at zero, such as a gate or LoRA's B, would leak only after some training.
        opened = torch.randn(int(zeros.sum()), generator=generator, device="cpu") * _OPENED_WEIGHT
        values = values.masked_scatter(zeros, opened.to(values))
    return nn.Parameter(values, requires_grad=False)
