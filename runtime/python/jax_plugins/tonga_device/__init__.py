"""Offers JAX the platform "tonga". JAX imports this as it starts, whatever platform it will use."""

from typing import Any

import jax
from jax.extend.backend import register_backend_factory

_BELOW_THE_CPU = -100  # so it is the default only if JAX_PLATFORMS says so


def _make_client() -> Any:
    from tonga._pjrt import make_client

    return make_client()


def initialize() -> None:
    register_backend_factory("tonga", _make_client, priority=_BELOW_THE_CPU, fail_quietly=True)
    # As beside a TPU, the host stays a device: JAX's callbacks and many libraries ask for it.
    platforms = (jax.config.values["jax_platforms"] or "").split(",")
    if "tonga" in platforms and "cpu" not in platforms:
        jax.config.update("jax_platforms", ",".join([*platforms, "cpu"]))
