"""Wraps a few lines in an NKI kernel."""

import textwrap

HEADER = """import nki
import nki.isa as nisa
import nki.language as nl

def stored(tile):
    out = nl.ndarray(tile.shape, tile.dtype, buffer=nl.shared_hbm)
    nl.store(out, tile)
    return out

def new(columns, dtype=nl.float32, rows=32, buffer=nl.sbuf):
    return nl.ndarray((rows, columns), dtype, buffer=buffer)

@nki.jit
"""
FIRST_LINE = HEADER.count("\n") + 2  # of a kernel's body


def kernel(parameters, body):
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    return f"{HEADER}def kernel({parameters}):\n{body}\n"
