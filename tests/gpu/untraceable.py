"""Fills some GPU memory, in a way that `PLANT` makes impossible to trace in full."""

import ctypes
import os
import time

plant = os.environ["PLANT"]
cuda = ctypes.CDLL("libcuda.so.1")
cupti = ctypes.CDLL("libcupti.so.13")
ignore = ctypes.CFUNCTYPE(None)(lambda: None)
if plant == "subscribes":
    assert cupti.cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), ignore, None) == 0

context, memory = ctypes.c_void_p(), ctypes.c_void_p()
assert cuda.cuInit(0) == 0
if plant == "takes-buffers":
    room = ctypes.create_string_buffer(1 << 20)

    @ctypes.CFUNCTYPE(None, *[ctypes.POINTER(ctypes.c_size_t)] * 3)
    def lend(buffer, size, max_records):
        buffer[0], size[0], max_records[0] = ctypes.addressof(room), len(room), 0

    assert cupti.cuptiActivityRegisterCallbacks(lend, ignore) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(1024)) == 0
assert cuda.cuMemsetD8_v2(memory, 0, ctypes.c_size_t(1024)) == 0
assert cuda.cuCtxSynchronize() == 0
time.sleep(0.3)
if plant == "abrupt":
    os._exit(0)
# Python's callbacks must not run once the interpreter is gone, so this exits before that.
ctypes.CDLL(None).exit(0)
