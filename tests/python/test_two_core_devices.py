"""Each framework's way in gives a model both cores of a trn2 device, unless told otherwise."""

import numpy as np
import pytest
import tonga
from samples import random
from test_pjrt import script

jax = pytest.importorskip("jax")
X, W = random(1024, 512), random(512, 512) / 16
COUNTS = [({}, 2), ({"lnc": 1}, 1)]


def check_shares(report, cores):
    """Against the sizes of the operands, which the cores must read between them."""
    reads = [core["hbm_read_bytes"] for core in report.json.get("per_core", [report.json])]
    assert len(reads) == cores
    assert 0.5 * (X.nbytes + W.nbytes) / cores < min(reads)
    assert cores == 1 or max(reads) < X.nbytes + W.nbytes


@pytest.mark.parametrize(("options", "cores"), COUNTS)
def test_jit(options, cores):
    layer = tonga.jit(lambda x, w: jax.nn.relu(x @ w), target="trn2", check_hazards=True, **options)
    y, report = layer.run(X, W)
    np.testing.assert_allclose(y, np.maximum(X @ W, 0), atol=1e-4)
    check_shares(report, cores)


@pytest.mark.parametrize(("options", "cores"), COUNTS)
def test_torch_compile(options, cores):
    torch = pytest.importorskip("torch")
    x, w = torch.from_numpy(X), torch.nn.Parameter(torch.from_numpy(W))
    options = {"target": "trn2", "check_hazards": True, **options}
    layer = torch.compile(lambda x: torch.relu(x @ w), backend="tonga", options=options)
    with torch.no_grad(), tonga.profile() as p:
        np.testing.assert_allclose(layer(x), np.maximum(X @ W, 0), atol=1e-4)
    check_shares(p.report, cores)


@pytest.mark.parametrize(("options", "devices", "cores"), [("", 4, 2), ("lnc=1", 8, 1)])
def test_jax_devices(options, devices, cores):
    code = """import tonga
rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices()[2:4], "x"), jax.P("x"))
x = np.random.default_rng(0).integers(-2, 3, (1024, 512)).astype("f4")
step = jax.jit(lambda x: x + x @ (x.T @ x > 0), donate_argnums=0)
with tonga.profile() as p:
    y = step(jax.device_put(x, rows))
np.testing.assert_array_equal(y, x + x @ (x.T @ x > 0))
print(jax.device_count(), p.report.cores, p.report.flops)"""
    words = script(code, TONGA_TARGET="trn2", TONGA_OPTIONS=f"check-hazards {options}")
    assert list(map(int, words[:2])) == [devices, 2 * cores]
    assert int(words[2]) == pytest.approx(4 * 1024 * 512 * 512, rel=0.01)
