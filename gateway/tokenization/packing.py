"""An encoding's ids as bytes.

Making a list of them would take longer than encoding the text did. The `tokenizers` library also exports them
by DLPack, which is read here with ctypes, because NumPy would nearly double the size of an installation.
"""

import ctypes

from gateway.core.tokens import ID_BYTES, Encoded, pack_ids


class _Tensor(ctypes.Structure):
    """DLPack's `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


_tensor_in = ctypes.PYFUNCTYPE(ctypes.POINTER(_Tensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def pack(encoded: Encoded) -> bytes:
    """The same as `pack_ids(encoded.ids)`."""
    exporter = getattr(encoded, "ids_dlpack", None)
    if exporter is None or not len(encoded):
        return pack_ids(encoded.ids)
    capsule = exporter.__dlpack__()  # The memory is valid for as long as this is alive.
    tensor = _tensor_in(capsule, b"dltensor").contents
    if tensor.dtype[1] != 8 * ID_BYTES:
        return pack_ids(encoded.ids)
    return ctypes.string_at(tensor.data + tensor.byte_offset, len(encoded) * ID_BYTES)
