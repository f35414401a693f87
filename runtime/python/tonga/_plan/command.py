"""`tonga plan` on the command line."""

import argparse
import signal
import sys
from collections.abc import Sequence

from .._errors import Error, UsageError
from . import files
from .api import plan
from .steps import QUANTISED

EXIT_REFUSED, EXIT_USAGE = 1, 2


def numbers(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]


def types(text: str) -> list[str]:
    return ["bf16", *QUANTISED] if text == "all" else text.split(",")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tonga plan",
        description="Finds how a language model fits an instance, and how fast it then is.",
        epilog="Each N or TYPE of the search may be a list, as in --tp 8,16.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a Hugging Face name, a folder or a config.json")
    add("--instance", metavar="NAME", required=True, help="such as trn2.48xlarge")
    add("--input", type=int, metavar="N", help="tokens of each prompt; 2048 by default")
    add("--output", type=int, metavar="N", help="tokens generated for each; 256 by default")
    add("--train", action="store_true", help="plan a training step on sequences of --input tokens")
    add("--price", type=float, metavar="DOLLARS", help="of the instance, for an hour")
    add("--ttft", type=float, metavar="MS", help="the most time to the first token")
    add("--tpot", type=float, metavar="MS", help="the most time for each further token")
    add("--json", metavar="FILE", help="write every point")
    add("--report", metavar="FILE.html", help="draw throughput against latency")
    add("--jobs", type=int, metavar="N", help="processes; one per processor by default")
    add = parser.add_argument_group("the search").add_argument
    add("--tp", type=numbers, metavar="N", help="logical cores that share a copy of the model")
    add("--ep", type=numbers, metavar="N", help="the ways in which they split the experts")
    add("--lnc", type=numbers, metavar="N", help="physical cores in a logical one")
    add("--batch", type=numbers, metavar="N", help="sequences of each copy")
    add("--dtype", type=types, metavar="TYPE", help="bf16, fp16, fp32, fp8, int8, int4, or all")
    add("--cache-dtype", type=types, metavar="TYPE", help="that of the weights by default")
    add("--remat", action=argparse.BooleanOptionalAction, help="recompute each layer in training")
    return parser


def main(words: Sequence[str]) -> int:
    options = vars(_parser().parse_args(words))
    json_path = options.pop("json", None)
    try:
        files.check_outputs([json_path, options.get("report")], options["model"])
        found = plan(**options, progress=True)
        if json_path:
            files.write(json_path, found.json_text())
    except Error as error:
        print(error, file=sys.stderr)
        return EXIT_USAGE if isinstance(error, UsageError) else EXIT_REFUSED
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    print(found, file=sys.stderr if json_path == "-" else sys.stdout)
    return 0
