"""Models that are extreme in one way. Run this file to time them: extremes.py [NAME[=SIZE]...]"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import TONGA, module

V, INT, FLAG = "tensor<4xf32>", "tensor<i32>", "tensor<i1>"


def splat(n):
    t = f"tensor<{n}xf32>"
    return module(f"%0 = stablehlo.constant dense<1.5> : {t}", [], {"%0": t})


def reduced(n, definition):
    t = f"tensor<{n}xf32>"
    body = f"""%0 = {definition} : {t}
        %z = stablehlo.constant dense<0.0> : tensor<f32>
        %1 = stablehlo.reduce(%0 init: %z) applies stablehlo.maximum across dimensions = [0]
            : ({t}, tensor<f32>) -> tensor<f32>"""
    return module(body, [], {"%1": "tensor<f32>"})


def reduced_splat(n):
    return reduced(n, "stablehlo.constant dense<1.5>")


def reduced_iota(n):
    return reduced(n, "stablehlo.iota dim = 0")


def carried(n):
    """A loop carries a tensor, which must therefore be in memory."""
    t = f"tensor<{n}xf32>"
    body = f"""%x = stablehlo.constant dense<1.5> : {t}
        %0 = stablehlo.while(%i = %x) : {t} cond {{
            stablehlo.return %arg0 : {FLAG}
        }} do {{
            %next = stablehlo.negate %i : {t}
            stablehlo.return %next : {t}
        }}
        %1 = stablehlo.slice %0 [0:4] : ({t}) -> {V}"""
    return module(body, [FLAG], {"%1": V})


def big_input(n):
    t = f"tensor<{n}xf32>"
    return module(f"%0 = stablehlo.negate %arg0 : {t}", [t], {"%0": t})


def chain(n):
    """Each op adds the input again."""
    ops = [f"%{i + 1} = stablehlo.add %{i}, %arg0 : {V}" for i in range(n)]
    return module("\n".join([f"%0 = stablehlo.abs %arg0 : {V}", *ops]), [V], {f"%{n}": V})


def view_chain(n):
    ops = [f"%{i + 1} = stablehlo.reverse %{i}, dims = [0] : {V}" for i in range(n)]
    return module("\n".join([f"%0 = stablehlo.abs %arg0 : {V}", *ops]), [V], {f"%{n}": V})


def matmul_chain(n):
    t = "tensor<4x4xf32>"
    ops = [f"%{i + 1} = stablehlo.dot %{i}, %arg0 : ({t}, {t}) -> {t}" for i in range(n)]
    return module("\n".join([f"%0 = stablehlo.abs %arg0 : {t}", *ops]), [t], {f"%{n}": t})


def many_arrays(n):
    ops = [f"%{i} = stablehlo.negate %arg{i} : {V}" for i in range(n)]
    return module("\n".join(ops), [V] * n, {f"%{i}": V for i in range(n)})


def fan_out(n):
    ops = [
        f"%c{i} = stablehlo.constant dense<{i}.0> : {V}\n%{i} = stablehlo.add %arg0, %c{i} : {V}"
        for i in range(n)
    ]
    return module("\n".join(ops), [V], {f"%{i}": V for i in range(n)})


def wide_concatenation(n):
    t, operands = f"tensor<{4 * n}xf32>", ", ".join(f"%arg{i}" for i in range(n))
    body = f"%0 = stablehlo.concatenate {operands}, dim = 0 : ({', '.join([V] * n)}) -> {t}"
    return module(body, [V] * n, {"%0": t})


def many_branches(n):
    """Branch i gives i."""
    branches = ", ".join(
        f"{{\n%c = stablehlo.constant dense<{i}.0> : {V}\nstablehlo.return %c : {V}\n}}"
        for i in range(n)
    )
    return module(f'%0 = "stablehlo.case"(%arg0) ({branches}) : ({INT}) -> {V}', [INT], {"%0": V})


def nested_cases(n):
    body = f"%0 = stablehlo.negate %arg1 : {V}"
    for i in range(n):
        taken, other = f"{body}\nstablehlo.return %{i} : {V}", f"stablehlo.return %arg1 : {V}"
        body = f'%{i + 1} = "stablehlo.case"(%arg0) ({{{taken}}}, {{{other}}}) : ({INT}) -> {V}'
    return module(body, [INT, V], {f"%{n}": V})


def nested_whiles(n):
    """Counts up to %arg0 in the innermost loop, so it never ends if %arg0 is negative."""
    body = f"%0 = stablehlo.add %i0, %one : {INT}"
    for i in range(n):
        body = f"""%{i + 1} = stablehlo.while(%i{i} = %i{i + 1}) : {INT} cond {{
            %go = stablehlo.compare NE, %i{i}, %arg0 : ({INT}, {INT}) -> {FLAG}
            stablehlo.return %go : {FLAG}
        }} do {{
            {body}
            stablehlo.return %{i} : {INT}
        }}"""
    constants = (
        f"%one = stablehlo.constant dense<1> : {INT}\n%i{n} = stablehlo.constant dense<0> : {INT}\n"
    )
    return module(constants + body, [INT], {f"%{n}": INT})


def doubling_calls(n, leaf=f"%1 = stablehlo.add %x, %x : {V}\nreturn %1"):
    """2^n calls of the leaf."""
    functions = [f"func.func private @f0(%x: {V}) -> {V} {{\n{leaf} : {V}\n}}"]
    for i in range(1, n + 1):
        call = f"call @f{i - 1}(%{{}}) : ({V}) -> {V}"
        functions.append(
            f"func.func @{'main' if i == n else f'f{i}'}(%x: {V}) -> {V} {{\n"
            f"%0 = {call.format('x')}\n%1 = {call.format(0)}\nreturn %1 : {V}\n}}"
        )
    return "\n".join(functions)


def doubling_empty_calls(n):
    return doubling_calls(n, "return %x")


def chained_locations(n):
    aliases = [f"#l{i + 1} = loc(callsite(#l{i} at #l{i}))" for i in range(n)]
    model = module(f"%0 = stablehlo.abs %arg0 : {V} loc(#l{n})", [V], {"%0": V})
    return "\n".join(["#l0 = loc(unknown)", *aliases, model])


def chained_types(n):
    """The types disagree, so that a diagnostic would name them."""
    aliases = [f"!t{i + 1} = tuple<!t{i}, !t{i}>" for i in range(n)]
    return "\n".join(["!t0 = tuple<>", *aliases, module("", [f"!t{n}"], {"%arg0": V})])


def chained_attributes(n):
    aliases = [f"#a{i + 1} = [#a{i}, #a{i}]" for i in range(n)]
    body = f'%0 = "stablehlo.transpose"(%arg0) {{permutation = #a{n}}} : ({V}) -> {V}'
    return "\n".join(["#a0 = [1]", *aliases, module(body, [V], {"%0": V})])


def deep_json(n):
    return '{"version": ' + "[" * n + "]" * n + "}"


SIZES = {
    splat: 2**40,
    reduced_splat: 2**40,
    reduced_iota: 2**31,
    carried: 2**40,
    big_input: 2**40,
    chain: 100_000,
    view_chain: 100_000,
    matmul_chain: 10_000,
    many_arrays: 10_000,
    fan_out: 10_000,
    wide_concatenation: 10_000,
    many_branches: 5_000,
    nested_cases: 45,
    nested_whiles: 45,
    doubling_calls: 60,
    doubling_empty_calls: 60,
    chained_locations: 100_000,
    chained_types: 100_000,
    chained_attributes: 100_000,
    deep_json: 1_000_000,
}


def measure(build, size):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model"
        path.write_text(build(size))
        command = ["prlimit", "--cpu=60", TONGA, "run", path, "--random", "0", "--time-passes"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as child:
            lines = child.stderr.read().decode().splitlines()
            _, status, usage = os.wait4(child.pid, 0)
    passes = sorted((float(line.split()[0]), line.split()[2]) for line in lines if " ms  " in line)
    print(
        f"{build.__name__}={size}: status {os.waitstatus_to_exitcode(status)},",
        f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss >> 10} MiB,",
        f"{len(passes)} passes, slowest {passes[-2:]}",
        *(line[line.index("NCC_") :][:200] for line in lines if "error NCC_" in line),
        flush=True,
    )


if __name__ == "__main__":
    for word in sys.argv[1:] or [build.__name__ for build in SIZES]:
        name, _, size = word.partition("=")
        measure(globals()[name], int(size or SIZES[globals()[name]]))
