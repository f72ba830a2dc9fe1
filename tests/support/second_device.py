"""A second device for a machine that has only a CPU. It computes real values and is as strict as CUDA.

Its tensors are ordinary tensors whose storage is host memory under another label. Each operator swaps the labels,
runs on the CPU and swaps them back. Importing this module changes torch for good, so it is only ever imported in a
process of its own.
"""

import sys
from functools import partial

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("simulated")
DEVICE = torch.device("simulated", 0)
torch.simulated.get_amp_supported_dtype = lambda: [torch.bfloat16]
aten = torch.ops.aten

# The (kind, bytes, place) of each "upload", "download" and "wait", and of each use of "float64", which MPS lacks, or of
# "float16", which needs a gradient scaler.
crossings = []
operators = 0  # how many have run on the device

_CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_TAKE_HOST_INDICES = {aten.index, aten.index_put_, aten._index_put_impl_}
_SIZED_BY_VALUES = {aten.nonzero, aten.masked_select, aten._unique2, aten.unique_consecutive, aten.bincount}


def _record(kind, size=0):
    frame = sys._getframe()
    while frame.f_back and (frame.f_code.co_filename == __file__ or "/torch/" in frame.f_code.co_filename):
        frame = frame.f_back
    crossings.append((kind, size, f"{frame.f_code.co_filename}:{frame.f_lineno}"))


def _mapped(change, value):
    if isinstance(value, list | tuple):
        return [_mapped(change, item) for item in value]
    return change(value)


def _on_device(value):
    return isinstance(value, torch.Tensor) and not value.is_cpu


def _point(tensor, storage, like):
    aten.set_.source_Storage_storage_offset.redispatch(
        _CPU_KERNEL, tensor, storage, like.storage_offset(), like.shape, like.stride()
    )
    return tensor


def _host_view(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if not _on_device(value):
        return value
    return _point(torch.empty(0, dtype=value.dtype), value.untyped_storage().host, value)


def _device_storage(host):
    storage = torch._C._construct_storage_from_data_pointer(host.data_ptr(), DEVICE, host.nbytes())
    storage.host = host
    return storage


def _device_view(value, storages):
    host = value.untyped_storage()
    storage = storages[host._cdata] if host._cdata in storages else _device_storage(host)
    return _point(torch._C._acc.create_empty_tensor((0,), value.dtype), storage, value)


def _check(op, args, tensors):
    packet = op.overloadpacket
    indices = [index for index in args[1] if index is not None] if packet in _TAKE_HOST_INDICES else []
    for tensor in tensors:
        if _on_device(tensor) and tensor.dtype == torch.float64:
            _record("float64")
        if not _on_device(tensor) and tensor.dim():
            if not any(tensor is index for index in indices):
                raise RuntimeError(f"Expected all tensors to be on the same device in {op}, but found cpu too")
            _record("upload", tensor.nbytes)
    masked = any(index.dtype == torch.bool for index in indices)
    if masked and packet is not aten.index:  # filling with one number needs no count
        masked = args[2].numel() > 1 or _on_device(args[2])
    if masked or packet in _SIZED_BY_VALUES or torch.Tag.data_dependent_output in op.tags:
        _record("wait")


def _run(op, *args, **kwargs):
    global operators
    operators += 1
    tensors, views = [], {}

    def to_host(value):
        if isinstance(value, torch.Tensor):
            tensors.append(value)
            return views.setdefault(id(value), _host_view(value))
        return _host_view(value)

    host_args, host_kwargs = _mapped(to_host, args), {name: _mapped(to_host, value) for name, value in kwargs.items()}
    _check(op, args, tensors)
    host_args = [  # torch hands over a number that it had wrapped in a tensor as a number again
        torch.tensor(value) if isinstance(value, int | float) and str(declared.type) == "Tensor" else value
        for value, declared in zip(host_args, op._schema.arguments, strict=False)
    ]
    results = op(*host_args, **host_kwargs)
    storages, originals = {}, {}
    for tensor in filter(_on_device, tensors):
        view, storage = views[id(tensor)], tensor.untyped_storage()
        if view.shape != tensor.shape or view.data_ptr() != tensor.data_ptr():  # an output that was resized
            _point(tensor, storage := _device_storage(view.untyped_storage()), view)
        storages[view.untyped_storage()._cdata], originals[id(view)] = storage, tensor

    def back(value):
        if not isinstance(value, torch.Tensor):
            return value
        return originals[id(value)] if id(value) in originals else _device_view(value, storages)

    return tuple(_mapped(back, results)) if isinstance(results, tuple) else _mapped(back, results)


def _copy(source, destination, non_blocking=False):
    if _on_device(source) != _on_device(destination):
        _record("download" if _on_device(source) else "upload", source.nbytes)
    _host_view(destination).copy_(_host_view(source))
    return destination


def _lstm_cell(from_x, from_h, c, b_x=None, b_h=None):
    i, f, g, o = (from_x + from_h + (0 if b_x is None else b_x + b_h)).chunk(4, 1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c, from_x


def _gru_cell(from_x, from_h, h, b_x=None, b_h=None):
    (xr, xz, xn), (hr, hz, hn) = ((s if b is None else s + b).chunk(3, 1) for s, b in ((from_x, b_x), (from_h, b_h)))
    return torch.lerp((xn + (xr + hr).sigmoid() * hn).tanh(), h, (xz + hz).sigmoid()), from_x


def _lstm(x, *arguments):
    """As cuDNN does, it takes float16 under any autocast, and waits to seed its dropout."""
    *_, dropout, is_training, _, _ = arguments
    if torch.is_autocast_enabled(DEVICE.type):
        _record("float16")
    if dropout and is_training:
        _record("wait")
    return aten.lstm.input.decompose(x, *arguments)


def _storage_to_host(storage):
    if storage.device.type != DEVICE.type:
        return storage
    _record("download", storage.nbytes())
    return storage.host.clone()


def _clone_storage(storage, clone=torch.UntypedStorage.clone):
    return _device_storage(storage.host.clone()) if storage.device.type == DEVICE.type else clone(storage)


def _set(tensor, storage, offset, size, stride=()):
    return aten.set_.source_Storage_storage_offset.redispatch(_CPU_KERNEL, tensor, storage, offset, size, stride)


def _flatten_parameters(layer):
    """As with cuDNN, the weights of a recurrent layer move into one new block of memory."""
    weights = layer._flat_weights
    if all(map(_on_device, weights)):
        with torch.no_grad():
            block = torch.cat([weight.flatten() for weight in weights])
            for weight, piece in zip(weights, block.split([weight.numel() for weight in weights]), strict=True):
                weight.data = piece.view(weight.shape)


torch.nn.RNNBase.flatten_parameters = _flatten_parameters
_fallback, _kernels = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
_fallback.fallback(_run, "PrivateUse1")
_fallback.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
for _op in (
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.convolution.default,
    aten.convolution_backward.default,
):
    _kernels.impl(_op, partial(_run, _op), "PrivateUse1")
for _name in torch._C._dispatch_get_registrations_for_dispatch_key("CompositeExplicitAutogradNonFunctional"):
    if _name.startswith("aten::") and torch._C._dispatch_has_kernel_for_dispatch_key(_name, "CPU"):
        _packet, _, _overload = _name.removeprefix("aten::").partition(".")  # in one go, not as `empty` and `out=`
        _kernels.impl(_name, partial(_run, getattr(getattr(aten, _packet), _overload or "default")), "PrivateUse1")
_kernels.impl("_copy_from", _copy, "PrivateUse1")
_kernels.impl(aten.set_.source_Storage_storage_offset, _set, "PrivateUse1")
_kernels.impl("lstm.input", _lstm, "AutogradPrivateUse1")
_kernels.impl("_thnn_fused_lstm_cell", _lstm_cell, "AutogradPrivateUse1")
_kernels.impl("_thnn_fused_gru_cell", _gru_cell, "AutogradPrivateUse1")
torch.UntypedStorage.cpu, torch.UntypedStorage.clone = _storage_to_host, _clone_storage  # there is no allocator
