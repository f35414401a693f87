"""TONGA_TEST_SAMPLE=N runs a seeded one in N of each test's cases, and at least one."""

import math
import os
import random
from itertools import groupby


def pytest_collection_modifyitems(items):
    share, sample = int(os.environ.get("TONGA_TEST_SAMPLE", "1")), []
    for name, group in groupby(items, lambda item: item.originalname):
        cases = list(group)
        chosen = random.Random(name).sample(range(len(cases)), math.ceil(len(cases) / share))
        sample += [cases[index] for index in sorted(chosen)]
    items[:] = sample
