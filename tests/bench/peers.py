"""Times the tools that Tonga is compared with, and prints JSON objects, one a line.

peers.py xla MODEL [INPUTS.npz [interpreter]]    needs JAX; writes the inputs that it used
peers.py scalesim SIZE FOLDER                    needs SCALE-Sim 3

With inputs, XLA then runs once for each line on standard input. TONGA_SIMD=avx2 limits XLA too.
"""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

# One weight-stationary 128 x 128 array with 24 MiB of SRAM, as on trn1.
SCALESIM_CONFIG = """
[general]
run_name = matmul
[run_presets]
InterfaceBandwidth = CALC
UseRamulatorTrace = False
[architecture_presets]
ArrayHeight = 128
ArrayWidth = 128
IfmapSramSzkB = 8192
FilterSramSzkB = 8192
OfmapSramSzkB = 8192
IfmapOffset = 0
FilterOffset = 100000000
OfmapOffset = 200000000
Dataflow = ws
ReadRequestBuffer = 32
WriteRequestBuffer = 32
[layout]
IfmapCustomLayout = False
FilterCustomLayout = False
IfmapSRAMBankBandwidth = 128
IfmapSRAMBankNum = 1
IfmapSRAMBankPort = 2
FilterSRAMBankBandwidth = 128
FilterSRAMBankNum = 1
FilterSRAMBankPort = 2
[sparsity]
SparsitySupport = false
"""


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def numpy_type(tensor_type):
    import ml_dtypes

    dtypes = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "i32": np.int32, "i1": np.bool_}
    return dtypes[str(tensor_type.element_type)]


def random_input(generator, tensor_type):
    """Small positive values, so that no model overflows or takes the root of a negative."""
    values = 0.01 + 0.02 * generator.random(tensor_type.shape, np.float32)
    return np.asarray(values).astype(numpy_type(tensor_type))


def compile_with_xla(text):
    """Returns the seconds that compiling took, and a function from arrays to arrays."""
    import jax
    from jax._src import compiler
    from jaxlib import xla_client

    device = jax.devices("cpu")[0]
    devices, options = xla_client.DeviceList((device,)), compiler.get_compile_options(1, 1)
    compile_s, program = timed(lambda: device.client.compile_and_load(text, devices, options))
    return compile_s, lambda inputs: [
        np.asarray(x) for x in program.execute([jax.device_put(x) for x in inputs])
    ]


@contextmanager
def parsed(text):
    """Yields the module and the types of its arguments."""
    from jax._src.interpreters import mlir
    from jax._src.lib.mlir import ir

    with mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        yield module, [x.type for x in ir.SymbolTable(module.operation)["main"].arguments]


def hide_avx512():
    """Comes before JAX is imported."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("hide_avx512.c"), f"{folder}/hide.so"
        subprocess.run(
            ["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", library], check=True
        )
        if not ctypes.CDLL(library).hide_avx512():
            sys.exit("this host cannot hide AVX-512 from XLA: pass --simd avx512")


def has_avx512():
    return "avx512f" in Path("/proc/cpuinfo").read_text().split()


def time_xla(model, inputs_path=None, interpreter=None):
    if os.environ.get("TONGA_SIMD") == "avx2" and has_avx512():
        hide_avx512()
    from jax._src.lib.mlir import ir
    from jax._src.lib.mlir.dialects import hlo

    text, generator = Path(model).read_text(), np.random.default_rng(0)
    compile_s, program = compile_with_xla(text)
    times = {"compile_s": compile_s}
    if not inputs_path:
        yield times
        return
    with parsed(text) as (module, types):
        inputs = [random_input(generator, tensor_type) for tensor_type in types]
        np.savez(inputs_path, *inputs)
        if interpreter:
            constants = [ir.DenseElementsAttr.get(x) for x in inputs]
            times["interpreter_s"] = timed(lambda: hlo.eval_module(module, constants))[0]
    yield times
    for _ in sys.stdin:
        yield times | {"run_s": timed(lambda: program(inputs))[0]}


def time_scalesim(size, folder):
    from scalesim.scale_sim import scalesim

    files = {
        "config": SCALESIM_CONFIG,
        "topology": f"Layer, M, N, K,\nmatmul, {size}, {size}, {size},\n",
        "layout": "Layer,\n",
    }
    for name, text in files.items():
        Path(folder, name).write_text(text)
    paths = {name: str(Path(folder, name)) for name in files}
    simulator = scalesim(save_disk_space=True, verbose=False, input_type_gemm=True, **paths)
    yield {"run_s": timed(lambda: simulator.run_scale(top_path=folder))[0]}


if __name__ == "__main__":
    for figures in {"xla": time_xla, "scalesim": time_scalesim}[sys.argv[1]](*sys.argv[2:]):
        print(json.dumps(figures), flush=True)
