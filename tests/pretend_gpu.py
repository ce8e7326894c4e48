"""CUDA's rules on a CPU: which tensors may meet, and what a captured step may not do.

It finds a forgotten `.to(device)` or `.cpu()`. It knows nothing of kernels, memory or speed.
"""

import contextlib
from unittest.mock import MagicMock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.weak import WeakIdKeyDictionary

GPU, CPU = torch.device("cuda"), torch.device("cpu")
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "expand_as"}
WAITS = {"item", "tolist", "cpu", "nonzero", "bincount", "unique", "equal", "tensor"}
WAITS |= {"__bool__", "__int__", "__float__", "__index__"}


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.on_gpu = WeakIdKeyDictionary()
        self.capturing = False
        self.captures = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, everything = function.__name__, tree_leaves((arguments, options))
        if name == "_parse_to":
            return function(*arguments, **(options or {}))
        if name == "__deepcopy__":
            return self.placed_like(arguments[0], function(*arguments))
        tensors = [leaf for leaf in everything if isinstance(leaf, torch.Tensor)]
        on_gpu = any(tensor in self.on_gpu for tensor in tensors)
        if name == "__get__" and on_gpu and function.__self__.__name__ in ("device", "is_cuda"):
            return GPU if function.__self__.__name__ == "device" else True
        if name == "pin_memory":
            return arguments[0]
        if name == "__set__" and on_gpu:  # `parameter.data = moved`
            self.on_gpu[arguments[0]] = True
        self.check(name, tensors, on_gpu)

        devices = [leaf for leaf in everything if isinstance(leaf, torch.device)]
        named = CPU if name == "cpu" or (name == "to" and "cpu" in arguments[1:2]) else None
        wanted = named or next(iter(devices), GPU if on_gpu else CPU)
        if name == "copy_":
            wanted = GPU if arguments[0] in self.on_gpu else CPU
        arguments, options = tree_map(
            lambda leaf: CPU if isinstance(leaf, torch.device) else leaf, (arguments, options or {})
        )
        result = function(*arguments, **options)
        if name in ("to", "cpu") and result is arguments[0] and on_gpu != (wanted == GPU):
            result = result.clone()
        for leaf in tree_leaves(result) if wanted == GPU else ():
            if isinstance(leaf, torch.Tensor):
                self.on_gpu[leaf] = True
        return result

    def placed_like(self, origin, copy):
        if origin is not None and origin in self.on_gpu:
            self.on_gpu[copy] = True
        return copy

    def check(self, name, tensors, on_gpu):
        if not on_gpu and name != "tensor":
            return
        assert name not in ("numpy", "__array__"), "NumPy cannot read a GPU's tensor"
        strays = [t for t in tensors if t not in self.on_gpu and t.dim()]
        if name in ("__getitem__", "__setitem__"):
            assert tensors[0] in self.on_gpu, "a CPU's tensor cannot take a GPU's indices"
            assert not (self.capturing and any(t.dtype == torch.bool for t in tensors[1:]))
            strays = [t for t in strays if t.is_floating_point() or self.capturing]
        assert name in MAY_MIX or not strays, f"`{name}` mixes devices"
        assert not (self.capturing and name in WAITS), f"`{name}` waits, in a captured step"

    @contextlib.contextmanager
    def capture(self, *arguments, **options):
        self.capturing, self.captures = True, self.captures + 1
        try:
            yield
        finally:
            self.capturing = False


@contextlib.contextmanager
def pretend_gpu(monkeypatch, free_bytes):
    """A GPU without bfloat16. Its graphs run once, at capture, and their replay does nothing."""
    from induda.device import has_bfloat16, pick_device

    mode, new_parameter = PretendGpu(), torch.nn.Parameter.__new__

    def parameter(kind, data=None, requires_grad=True):  # a mode does not see these being made
        return mode.placed_like(data, new_parameter(kind, data, requires_grad))

    with monkeypatch.context() as patch:
        patch.setattr(torch.nn.Parameter, "__new__", staticmethod(parameter))
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
        patch.setattr(torch.cuda, "mem_get_info", lambda: (free_bytes, free_bytes))
        patch.setattr(torch.cuda, "get_device_capability", lambda *_: (9, 0))
        patch.setattr(torch.cuda, "get_device_name", lambda *_: "Pretend GPU")
        patch.setattr(torch.cuda, "graph", mode.capture)
        for name in ("Stream", "CUDAGraph", "stream", "current_stream"):
            patch.setattr(torch.cuda, name, MagicMock())
        pick_device.cache_clear()
        try:
            with mode:
                yield mode
        finally:
            pick_device.cache_clear()
            has_bfloat16.cache_clear()
