"""A stand-in for NVIDIA's driver that describes a GPU, and can run nothing on it."""

import subprocess
from pathlib import Path

DRIVER = """
#include <string.h>
int cuInit(unsigned flags) { return STATUS; }
int cuDriverGetVersion(int *version) { *version = CUDA * 1000; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = 0; return 0; }
int cuDeviceGetName(char *name, int length, int device) { strcpy(name, "Stand-in"); return 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { memset(uuid, 7, 16); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 1 << 30; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == 75 ? CAPABILITY / 10 : CAPABILITY % 10;
    return 0;
}
"""


def compile_driver(capability, cuda=13, status=0, failing=()):
    """Writes libcuda.so.1 into this folder. The functions in `failing` exist, and return an error."""
    others = [f"int {name}() {{ return 999; }}" for name in failing if f" {name}(" not in DRIVER]
    Path("driver.c").write_text(DRIVER + "\n".join(others))
    facts = [f"-DCAPABILITY={capability}", f"-DCUDA={cuda}", f"-DSTATUS={status}"]
    subprocess.run(["cc", "-shared", *facts, "-olibcuda.so.1", "driver.c"], check=True)
