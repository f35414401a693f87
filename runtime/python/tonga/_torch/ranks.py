"""One program for all ranks, each traced on a fake process group."""

import collections
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import distributed
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode

from .._arrays import as_array, has_values
from .._errors import UNSUPPORTED_OP, USAGE, refusal
from .._library import TensorSpec
from .._model import Call, Convention, Model, Ranks
from .function import source
from .module import Signature, of_module, trace


class _Replay(TorchDispatchMode):
    """A fake group moves no data. So what a rank hands out while it builds its module, as
    distribute_tensor does, is kept for the ranks that are built after it."""

    def __init__(self, sent: dict[Any, list[torch.Tensor]]) -> None:
        super().__init__()
        self._sent, self._counts = sent, collections.Counter[Any]()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op.name() == "c10d::scatter_":
            self._hand_out(args[0][0], args[1][0] if args[1] else [], *args[2:4])
        elif op.name() == "c10d::broadcast_":
            self._hand_out(args[0][0], args[0], *args[1:3])
        elif "c10d" in op.namespace and not op.name().endswith(("barrier", "wait_tensor")):
            raise refusal(UNSUPPORTED_OP, f"ranks are built one by one, so cannot share {op}")
        return result

    def _hand_out(self, target: torch.Tensor, parts: Any, boxed: Any, root: int) -> None:
        ranks = tuple(distributed.get_process_group_ranks(distributed.ProcessGroup.unbox(boxed)))
        self._counts[ranks] += 1
        key, place = (ranks, self._counts[ranks]), ranks.index(distributed.get_rank())
        if place == root:
            self._sent[key] = [part.clone() for part in parts]
        if key not in self._sent:
            raise refusal(UNSUPPORTED_OP, "ranks are built in order, so only the first can send")
        target.copy_(self._sent[key][place % len(self._sent[key])])


@contextlib.contextmanager
def _as_rank(rank: int, count: int) -> Iterator[None]:
    distributed.init_process_group("fake", rank=rank, world_size=count, store=FakeStore())
    try:
        yield
    finally:
        distributed.destroy_process_group()


@dataclass(frozen=True)
class _EveryRank(Convention):
    signatures: Sequence[Signature]

    def flatten(self, call: Call, inputs: Sequence[TensorSpec]) -> Sequence[Any]:
        columns = zip(*(rank.flatten(call, inputs) for rank in self.signatures), strict=True)
        return [np.stack(list(map(as_array, x))) if has_values(x[0]) else x[0] for x in columns]

    def unflatten(self, call: Call, outputs: list[NDArray[Any]]) -> Any:
        ranks = enumerate(self.signatures)
        return [
            signature.unflatten(call, [x[rank, ...] for x in outputs]) for rank, signature in ranks
        ]


def load(model: Ranks, example: Call) -> Model:
    if distributed.is_initialized():
        raise refusal(USAGE, "tonga.Ranks makes its own process group; do not initialise another")
    sent: dict[Any, list[torch.Tensor]] = {}
    traces, random_state = [], torch.get_rng_state()
    for rank in range(model.count):
        torch.set_rng_state(random_state)  # as if each were a process with the same seed
        with _as_rank(rank, model.count):
            with _Replay(sent):
                subject = of_module(model.build())
            traces.append(trace(subject, example))
    functions, signatures = zip(*traces, strict=True)
    convention = _EveryRank(signatures) if model.count > 1 else signatures[0]
    return Model(source(subject.name, functions, model.count), convention)
