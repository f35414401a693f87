"""torch.compile(backend="tonga") and several ranks, against eager PyTorch."""

import copy

import pytest
import tonga
from tonga.testing import assert_matches

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.project, self.norm = nn.Embedding(9, 8), nn.Linear(8, 32), nn.RMSNorm(4)

    def forward(self, ids):
        q, k, v = (
            self.project(self.embed(ids)).unflatten(-1, (8, 4)).transpose(1, 2).split([4, 2, 2], 1)
        )
        attend = nn.functional.scaled_dot_product_attention
        return self.norm(attend(q, k, v, is_causal=True, enable_gqa=True))


def convolutional():
    return nn.Sequential(
        nn.Conv2d(3, 6, 3, stride=2, padding=1),
        nn.BatchNorm2d(6),
        nn.MaxPool2d(3, 2, 1),
        nn.ConvTranspose2d(6, 4, 2, 2, groups=2),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.GroupNorm(2, 4),
        nn.AvgPool2d(3, ceil_mode=True),
    )


TRAINED = {
    "convolutional": lambda: (convolutional(), torch.randn(2, 3, 11, 11)),
    "attending": lambda: (Attending(), torch.randint(9, (2, 7))),
}


@pytest.mark.parametrize("name", TRAINED)
def test_gradients_and_buffers(name):
    model, x = TRAINED[name]()
    reference = copy.deepcopy(model)
    wanted = reference(x)
    gradient = torch.randn_like(wanted)
    wanted.backward(gradient)
    with tonga.profile() as profile:
        torch.compile(model, backend="tonga", options={"check_hazards": True})(x).backward(gradient)
    gradients = [[x.grad for x in each.parameters()] for each in (model, reference)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
    assert_matches(model.state_dict(), reference.state_dict())
    assert profile.programs.keys() == {"forward", "backward"}


def test_a_model_with_dropout_learns_over_changing_batches():
    model = nn.Sequential(nn.Linear(4, 32), nn.Dropout(0.1), nn.Linear(32, 1))
    compiled = torch.compile(model, backend="tonga", options={"target": "trn2"})
    optimiser = torch.optim.SGD(model.parameters(), 0.05)
    for step in range(40):
        x = torch.randn(24 + 8 * (step % 2), 4)
        nn.functional.mse_loss(compiled(x), x.sum(1, keepdim=True)).backward()
        optimiser.step()
        optimiser.zero_grad()
    assert not torch.equal(compiled(x), compiled(x))
    assert nn.functional.mse_loss(model.eval()(x), x.sum(1, keepdim=True)) < 0.05


def test_a_graph_break_is_announced():
    def function(x):
        y = x.exp()
        return y * 2 if y.sum() > 0 else y

    x = torch.randn(5)
    with pytest.warns(tonga.TongaWarning, match=r"breaks at .*test_torch_compile\.py"):
        assert_matches(torch.compile(function, backend="tonga")(x), function(x))


def test_a_weight_changed_behind_pytorch_s_back_is_seen():
    model, x = nn.Linear(8, 8), torch.randn(3, 8)
    compiled = torch.compile(model, backend="tonga")
    with torch.no_grad():
        compiled(x)
        model.weight.numpy()[2] = 7
        assert_matches(compiled(x), model(x))


def test_a_training_step_on_the_meta_device_is_only_timed():
    with torch.device("meta"), tonga.profile(values=False) as profile:
        model = torch.compile(nn.Linear(4096, 4096, bias=False), backend="tonga")
        model(torch.empty(512, 4096)).sum().backward()
    assert profile.report.flops == 2 * 2 * 512 * 4096**2


def attend(name):
    def function(q, k, v):
        places = torch.arange(q.shape[2], device=q.device)
        behind = places[:, None] - places
        padded = (behind >= 0) & (places >= 3)  # the first rows see nothing
        bias = torch.where(padded, behind / -64, -torch.inf).to(q.dtype)
        mask = {"window": (behind >= 0) & (behind < 200), "padded": padded, "bias": bias}.get(name)
        return nn.functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=mask is None, enable_gqa=True
        )

    return function


def attention_inputs(length, width, dtype):
    return [torch.randn(1, heads, length, width).to(dtype) for heads in (4, 2, 2, 4)]


def with_gradients(function, q, k, v, cotangent):
    inputs = [x.detach().requires_grad_() for x in (q, k, v)]
    result = function(*inputs)
    return result, *torch.autograd.grad(result, inputs, cotangent)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, torch.float32) for name in ("causal", "window", "padded", "bias")]
    + [("bias", torch.bfloat16)],
)
def test_attention_and_its_gradients(name, dtype):
    inputs = attention_inputs(700, 32, dtype)
    compiled = torch.compile(attend(name), backend="tonga", options={"check_hazards": True})
    expected = with_gradients(attend(name), *(x.double() for x in inputs))
    tolerance = 2e-5 if dtype == torch.float32 else 0.03
    for got, want in zip(with_gradients(compiled, *inputs), expected, strict=True):
        torch.testing.assert_close(got.double(), want, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", ["causal", "window"])
def test_training_attention_stores_no_scores(name):
    with torch.device("meta"), tonga.profile(values=False) as profile:
        inputs = attention_inputs(4096, 128, torch.bfloat16)
        with_gradients(torch.compile(attend(name), backend="tonga"), *inputs)
    scores_bytes = 4 * 4096**2 * 2
    assert profile.report.hbm_write_bytes < scores_bytes / 3


def perceptron():
    return nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16))


def test_tensor_parallelism_by_dtensor():
    from torch.distributed.tensor import init_device_mesh, parallel

    def build():
        plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
        return parallel.parallelize_module(perceptron(), init_device_mesh("cpu", (4,)), plan)

    x = torch.randn(5, 16)
    torch.manual_seed(1)
    program = tonga.compile(tonga.Ranks(build, 4), x, check_hazards=True)
    torch.manual_seed(1)
    assert_matches(program(x), [perceptron()(x)] * 4)


def test_functional_collectives():
    from torch.distributed import _functional_collectives as collectives
    from torch.distributed import get_rank, group

    class Exchanging(nn.Module):
        def forward(self, x):
            own = x + get_rank()
            return (
                collectives.all_reduce(own, "max", group.WORLD),
                collectives.all_gather_tensor(own, 0, group.WORLD),
                collectives.reduce_scatter_tensor(own, "sum", 0, group.WORLD),
                collectives.all_to_all_single(own, None, None, group.WORLD),
            )

    x = torch.randn(2, 3)
    for rank, got in enumerate(tonga.compile(tonga.Ranks(Exchanging, 2), x)(x)):
        row = x[rank : rank + 1]
        assert_matches(got, (x + 1, torch.cat([x, x + 1]), row * 2 + 1, torch.cat([row, row + 1])))
