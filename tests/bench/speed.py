"""Times Tonga beside XLA:CPU, the StableHLO reference interpreter and SCALE-Sim 3.

Models are found by name, as NAME/model.mlir anywhere under FOLDER. Prints Markdown tables, and
exits with 1 if a goal is missed. Run it on a machine that is otherwise idle.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
MB = 1e6
SIMD_NAMES = {
    "avx512_bf16": "AVX-512 BF16",
    "avx512": "AVX-512",
    "avx2": "AVX2",
    "portable": "Portable",
}
LARGE = ["matmul_4096", "llama1b_layer", "bert_base_layer", "resnet50", "softmax_8192"]
SUM_OF_EIGHT = """({
^bb0(%a: tensor<bf16>, %b: tensor<bf16>):
  %c = stablehlo.add %a, %b : tensor<bf16>
  stablehlo.return %c : tensor<bf16>
}) {replica_groups = dense<[[0, 1, 2, 3, 4, 5, 6, 7]]> : tensor<1x8xi64>}"""


@dataclass
class Bench:
    options: argparse.Namespace
    scratch: Path
    goals: list = field(default_factory=list)

    def model(self, name):
        found = sorted(self.options.folder.glob(f"**/{name}/model.mlir"))
        return found[0] if found else sys.exit(f"{self.options.folder} has no {name}/model.mlir")

    def peer(self, python, *arguments):
        """A peer has its own process: a child's peak memory starts from its parent's."""
        command = [python, HERE / "peers.py", *map(str, arguments)]
        output = subprocess.run(command, check=True, input="", stdout=subprocess.PIPE, text=True)
        return json.loads(output.stdout.splitlines()[-1])

    def xla(self, model, *flags):
        return self.peer(self.options.jax_python, "xla", model, *flags)

    @contextmanager
    def beside_xla(self, model):
        """Yields a function that runs the model on XLA, and Tonga's command for the same inputs."""
        inputs = self.scratch / "inputs.npz"
        command = [self.options.jax_python, HERE / "peers.py", "xla", model, inputs]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as peer:

            def answer():
                return json.loads(peer.stdout.readline() or sys.exit(f"XLA failed on {model}"))

            def run():
                print(file=peer.stdin, flush=True)
                return answer()

            answer()
            yield run, ["run", model, "--inputs", inputs]

    def best(self, *contenders):
        """The least of each figure over several runs, taken in turn since a host's speed drifts."""
        rounds = [[run() for run in contenders] for _ in range(self.options.runs)]
        return [
            {key: min(run[key] for run in runs) for key in runs[0]}
            for runs in zip(*rounds, strict=True)
        ]

    def runner(self, *arguments):
        return lambda: self.tonga_once(arguments)

    def twice_at_once(self, arguments):
        with ThreadPoolExecutor() as pool:
            both = pool.map(self.tonga_once, [arguments] * 2, ["first.json", "second.json"])
        return {"simulate_s": statistics.mean(run["simulate_s"] for run in both)}

    def compare_threads(self, what, *arguments):
        """Two processes that share nothing show what the host's second processor can give."""
        alone = [*arguments, "--threads", "1"]
        threads = self.runner(*arguments, "--threads", "2")
        runs = self.best(self.runner(*alone), threads, lambda: self.twice_at_once(alone))
        one, two, apart = (run["simulate_s"] for run in runs)
        title = f"{what}: two threads over one (two processes give {2 * one / apart:.2f})"
        self.goal(title, one / two, at_least=1.85)

    def simd_paths(self):
        """Yields each path's name, while Tonga and XLA are limited to it."""
        for path in self.options.simd:
            os.environ["TONGA_SIMD"] = path
            yield SIMD_NAMES[path]
        del os.environ["TONGA_SIMD"]

    def tonga_once(self, arguments, report_name="report.json"):
        report = self.scratch / report_name
        start = time.perf_counter()
        child = subprocess.Popen(
            [self.options.tonga, *arguments, "--json", report], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        process_s, child.returncode = time.perf_counter() - start, status
        if status:
            sys.exit(f"tonga {' '.join(map(str, arguments))} failed")
        figures = json.loads(report.read_text())
        return figures["host"] | {
            "process_s": process_s,
            "memory": usage.ru_maxrss * 1024,
            "instructions": figures["instructions"],
        }

    def tonga(self, *arguments):
        return self.best(self.runner(*arguments))[0]

    def hbm_in_use(self, model):
        bir = self.scratch / "bir.json"
        subprocess.run([self.options.tonga, "compile", model, "-o", bir], check=True)
        allocations = json.loads(bir.read_text())["functions"][0]["allocations"]
        places = [allocation["memorylocations"][0] for allocation in allocations]
        return max(at["addr"] + at["dims"][1] for at in places if at["type"] == "DRAM")

    def goal(self, what, value, *, at_most=None, at_least=None):
        is_met = value <= at_most if at_least is None else value >= at_least
        limit = f"≤ {at_most:.4g}" if at_least is None else f"≥ {at_least:.4g}"
        self.goals.append((what, f"{value:.2f}", limit, "yes" if is_met else "**no**"))


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(f"{x:.3f}" if isinstance(x, float) else x for x in row) + " |")
    print(flush=True)


def compare_values(bench, path, name):
    """Returns the simulation's seconds, and their ratio to XLA's run."""
    model, is_widest = bench.model(name), path == SIMD_NAMES[bench.options.simd[0]]
    with bench.beside_xla(model) as (run_xla, command):
        xla, ours = bench.best(run_xla, bench.runner(*command))
    ratio = ours["simulate_s"] / xla["run_s"]
    bench.goal(f"{path}, {name}: simulation / XLA's run", ratio, at_most=1)
    if name == bench.options.large[0]:
        bench.compare_threads(f"{path}, {name}", *command)
    if is_widest:
        process = ours["process_s"] / (xla["compile_s"] + xla["run_s"])
        checked = bench.tonga_once([*command, "--check-hazards"])["simulate_s"] / ours["simulate_s"]
        most_mb = 1.5 * bench.hbm_in_use(model) / MB + 300
        bench.goal(f"{name}: process / XLA's compile and run", process, at_most=2)
        bench.goal(f"{name}: memory, MB", ours["memory"] / MB, at_most=most_mb)
        bench.goal(f"{name}: with the checker / without", checked, at_most=3)
    return ours["simulate_s"], ratio


def values(bench):
    """Values and cycles of full-size models, against XLA:CPU's values alone."""
    header, columns = (
        ["Model"],
        [[*(f"`{name}`" for name in bench.options.large), "Geometric mean"]],
    )
    for path in bench.simd_paths():
        times, ratios = zip(
            *(compare_values(bench, path, x) for x in bench.options.large), strict=True
        )
        mean = statistics.geometric_mean(ratios)
        bench.goal(f"{path}: geometric mean of simulation / XLA's run", mean, at_most=0.65)
        header += [f"Simulation, {path}", "Over XLA's run"]
        columns += [[*(f"{x:.2f} s" for x in times), ""], [f"{x:.2f}" for x in (*ratios, mean)]]
    print_table(header, zip(*columns, strict=True))


def interpreter(bench):
    """A small model, where starting up is most of the time."""
    name, inputs = bench.options.small, bench.scratch / "inputs.npz"
    theirs = bench.xla(bench.model(name), inputs, "interpreter")["interpreter_s"]
    ours = bench.tonga("run", bench.model(name), "--inputs", inputs)["process_s"]
    print_table(["Model", "Reference interpreter, s", "Process, s"], [[name, theirs, ours]])
    bench.goal(f"{name}: speed-up over the reference interpreter", theirs / ours, at_least=20)


def estimate(bench):
    """Cycles alone, of a whole language model."""
    name, yardstick = bench.options.whole, bench.options.yardstick
    theirs = bench.xla(bench.model(yardstick))["compile_s"]
    ours = bench.tonga("estimate", bench.model(name))
    row = [
        name,
        ours["compile_s"],
        ours["simulate_s"],
        ours["process_s"],
        str(ours["instructions"]),
    ]
    print_table(["Estimate", "Compile, s", "Simulation, s", "Process, s", "Instructions"], [row])
    bench.goal(
        f"{name}: estimate / XLA's compile of {yardstick}", ours["process_s"] / theirs, at_most=10
    )
    bench.goal(f"{name}: memory of the estimate, MB", ours["memory"] / MB, at_most=1000)
    bench.goal(
        f"{name}: million instructions a second",
        ours["instructions"] / ours["simulate_s"] / 1e6,
        at_least=5,
    )


def write_layers(bench, layers, tokens, width, activation="tanh", is_summed=False):
    """Writes a stack of dense layers, and returns its path."""
    x, w = f"tensor<{tokens}x{width}xbf16>", f"tensor<{width}x{width}xbf16>"
    weights = "".join(f", %w{i}: {w}" for i in range(layers))
    lines = [f"func.func public @main(%x0: {x}{weights}) -> {x} {{"]
    for i in range(layers):
        product = f"%y{i}" if activation else f"%x{i + 1}"
        lines.append(
            f"{product} = stablehlo.dot_general %x{i}, %w{i}, contracting_dims = [1] x [0] : ({x}, {w}) -> {x}"
        )
        if is_summed:
            lines.append(f'%s{i} = "stablehlo.all_reduce"({product}) {SUM_OF_EIGHT} : ({x}) -> {x}')
            product = f"%s{i}"
        if activation:
            lines.append(f"%x{i + 1} = stablehlo.{activation} {product} : {x}")
    path = bench.scratch / "layers.mlir"
    path.write_text("\n".join([*lines, f"return %x{layers} : {x}", "}"]))
    return path


def write_replicas(bench, name, **layers):
    """Writes a stack of layers for each of eight devices, and returns its path."""
    path, stack = bench.scratch / f"{name}.mlir", write_layers(bench, 4, 512, 1024, **layers)
    path.write_text(
        f"module attributes {{mhlo.num_replicas = 8 : i32}} {{\n{stack.read_text()}\n}}"
    )
    return path


def devices(bench):
    """Simulated cores at once: the two of a logical core, and eight devices apart or together."""
    paired = write_layers(bench, 4, 4096, 1024).rename(bench.scratch / "paired.mlir")
    cases = {
        "two cores": [paired, "--target", "trn2", "--lnc", "2"],
        "eight devices": [write_replicas(bench, "apart")],
        "eight devices with all-reduces": [write_replicas(bench, "together", is_summed=True)],
    }
    for path in bench.simd_paths():
        for name, arguments in cases.items():
            bench.compare_threads(f"{path}, {name}", "run", *arguments, "--random", "1")


def write_loop(bench, trips, rows):
    """Writes a loop that replaces one row of a buffer on each trip, and returns its path."""
    buffer, row, index = f"tensor<{rows}x256xf32>", "tensor<1x256xf32>", "tensor<i32>"
    path = bench.scratch / "loop.mlir"
    path.write_text(f"""func.func public @main(%x: {buffer} {{tf.aliasing_output = 0 : i32}}) -> {buffer} {{
      %zero = stablehlo.constant dense<0> : {index}
      %r:2 = stablehlo.while(%i = %zero, %b = %x) : {index}, {buffer} cond {{
        %n = stablehlo.constant dense<{trips}> : {index}
        %c = stablehlo.compare LT, %i, %n : ({index}, {index}) -> tensor<i1>
        stablehlo.return %c : tensor<i1>
      }} do {{
        %old = stablehlo.dynamic_slice %b, %i, %zero, sizes = [1, 256] : ({buffer}, {index}, {index}) -> {row}
        %new = stablehlo.tanh %old : {row}
        %next = stablehlo.dynamic_update_slice %b, %new, %i, %zero : ({buffer}, {row}, {index}, {index}) -> {buffer}
        %one = stablehlo.constant dense<1> : {index}
        %j = stablehlo.add %i, %one : {index}
        stablehlo.return %j, %next : {index}, {buffer}
      }}
      return %r#1 : {buffer}
    }}""")
    return path


def loops(bench):
    """What a trip costs the host: nothing in a long estimate, and in a run only its own row."""
    long_s = bench.tonga("estimate", write_loop(bench, 10**8, 1000))["process_s"]
    bench.goal("Estimate of 10^8 trips, s", long_s, at_most=1)

    def run_s(trips, rows):
        with bench.beside_xla(write_loop(bench, trips, rows)) as (run_xla, command):
            xla, ours = bench.best(run_xla, bench.runner(*command))
        return ours["simulate_s"], xla["run_s"]

    def trip_us(rows):
        """Tonga's and XLA's, without what the buffer costs once."""
        pairs = zip(run_s(1000, rows), run_s(101_000, rows), strict=True)
        return [(many - few) / 100_000 * 1e6 for few, many in pairs]

    table = []
    for path in bench.simd_paths():
        small, large = trip_us(1000), trip_us(10_000)
        table += [[path, "1000", *small], [path, "10000", *large]]
        bench.goal(f"{path}: a trip with ten times the buffer", large[0] / small[0], at_most=1.25)
    print_table(["Path", "Rows", "A trip's simulation, us", "On XLA, us"], table)


def scalesim(bench):
    """Cycles alone, of one matmul. SCALE-Sim computes no values."""
    size = bench.options.scalesim_size
    theirs = bench.peer(bench.options.scalesim_python, "scalesim", size, bench.scratch)["run_s"]
    ours = bench.tonga("estimate", write_layers(bench, 1, size, size, activation=None))["process_s"]
    print_table(
        ["Matmul", "SCALE-Sim 3, s", "Estimate, whole process, s"], [[f"{size}³", theirs, ours]]
    )


PARTS = {part.__name__: part for part in (values, interpreter, estimate, devices, loops, scalesim)}


def host_simd_paths():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {
        "avx512_bf16": {"avx512_bf16", "AuthenticAMD"},
        "avx512": {"avx512f"},
        "avx2": {"avx2"},
    }
    return [path for path, needed in needs.items() if needed <= flags] or ["portable"]


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tonga", default=HERE.parents[1] / "build" / "tonga")
    parser.add_argument("--jax-python", default=sys.executable, help="a Python with JAX")
    parser.add_argument("--scalesim-python", default=sys.executable, help="one with scalesim 3")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--runs", type=int, default=3, help="of each side; the best counts")
    parser.add_argument("--simd", nargs="+", choices=host_simd_paths(), default=host_simd_paths())
    parser.add_argument("--large", nargs="+", default=LARGE, help="to run beside XLA:CPU")
    parser.add_argument("--small", default="mlp_f32", help="to run beside the interpreter")
    parser.add_argument("--whole", default="llama8b_prefill", help="to estimate")
    parser.add_argument("--yardstick", default="llama1b_layer", help="for XLA:CPU to compile")
    parser.add_argument("--scalesim-size", type=int, default=512)
    return parser.parse_args()


def main():
    options = parse_options()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        for name in options.only:
            PARTS[name](bench)
    print_table(["Figure", "Measured", "Goal", "Met"], bench.goals)
    return any(goal[-1] != "yes" for goal in bench.goals)


if __name__ == "__main__":
    sys.exit(main())
