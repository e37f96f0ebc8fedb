"""Steps on a simulated device that has no float64, as Apple's MPS has none, against the CPU.

A process adds the device for good, so this runs as `python -m tests.smd.float32_device`.
"""

import warnings

import torch
import torch._lazy.ts_backend
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from smd import SMD, total_potential
from smd.potentials import ElasticNet, Lp, SpectralTables, Weighted
from tests.cases import CROWDED, SKEWED, Powers, ValueOnly, descend

torch._lazy.ts_backend.init()  # only for its name: every operation is sent to the CPU below
DEVICE = torch.device("lazy", 0)


class OnDevice(torch.Tensor):
    __torch_function__ = torch.nn.Parameter.__torch_function__

    def __new__(cls, host):
        if host.dtype == torch.float64:
            raise TypeError("This device has no float64.")
        return cls._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=DEVICE
        )

    def __init__(self, host):
        self.host = host

    def tolist(self):
        return self.host.tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return run(func, args, kwargs or {})


def run(func, args, kwargs):
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    given = any(isinstance(x, OnDevice) for x in tensors)
    if given and func is not torch.ops.aten.copy_.default:
        assert all(isinstance(x, OnDevice) or not x.ndim for x in tensors), f"{func} mixes devices"
    stays = kwargs["device"].type == DEVICE.type if kwargs.get("device") else given
    host_args, host_kwargs = tree_map_only(OnDevice, lambda x: x.host, (args, kwargs))
    result = func(*host_args, **host_kwargs | ({"device": "cpu"} if stays and "device" in kwargs else {}))
    if not stays or result is None:
        return result
    return return_and_correct_aliasing(func, args, kwargs, tree_map_only(torch.Tensor, OnDevice, result))


class Device(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return run(func, args, kwargs or {})


def potentials(device):
    factors = torch.linspace(1, 3, 20).to(device)
    tables = SpectralTables([1, 3], [[-1, 0, 2], [0, 1, 3]], [[-3, 0, 1], [-1, 1, 2]])
    on_the_host = Weighted(Lp(1.5), factors.cpu().double())
    yield from (Lp(1.1), ValueOnly(), SKEWED, CROWDED, tables.bind(factors), on_the_host, Powers(1 + factors))
    yield from (Weighted(Lp(3), factors), Weighted(ValueOnly(), factors), ElasticNet(factors))


def train(potential, device):
    param = torch.linspace(-1, 2, 20).to(device)
    optimizer = SMD([param], lr=0.1, momentum=0.9, weight_decay=0.01, potential=potential, fused=False)
    descend(optimizer, [param], 2)
    optimizer.load_state_dict(optimizer.state_dict())
    descend(optimizer, [param], 1)
    return param.cpu(), total_potential([param], optimizer)


if __name__ == "__main__":
    warnings.simplefilter("error")
    expected = [train(potential, "cpu") for potential in potentials("cpu")]
    with Device(), torch.autograd.set_multithreading_enabled(False):
        assert_close([train(x, DEVICE) for x in potentials(DEVICE)], expected, rtol=1e-5, atol=1e-5)
