"""Holds the timing model to the accuracy that docs/accuracy.md claims."""

import statistics

from calibrate import load_measurements, predict


def errors_of(grade):
    chosen = [item for item in load_measurements() if item["grade"] == grade]
    return {item["id"]: abs(predict(item) / item["measured"] - 1) for item in chosen}


def test_known_schedules():
    errors = errors_of("A")
    assert statistics.mean(errors.values()) <= 0.10, errors
    assert max(errors.values()) <= 0.25, errors


def test_inferred_schedules():
    errors = errors_of("B")
    assert statistics.median(errors.values()) <= 0.15, errors
