"""`scalemark expect`."""

import argparse
import contextlib
import json
import sys

from scalemark import terminal
from scalemark.cli.parsing import Parser, chosen_store, store_option

_EXAMPLES = """\
examples:
  scalemark expect 8xA100                          what others got
  scalemark expect 8xA100 images_per_second=9000   where a figure falls: the total over all GPUs
  scalemark expect device=rtx4090 gpus=2 precision=tf32 tuning=stock images_per_second=1300
  scalemark expect 8xH100 model=llama_8b seq_len=8192 tokens_per_s=60000
  scalemark expect sweep=latest gpus=8             a stored run, by its settings or its id
  scalemark expect train.log device=V100           another tool's log, plus settings missing from it

keys: images_per_second, tokens_per_s, device, gpus, nodes, model, phase, precision, tuning, recipe, backend,
      batch, data, image_size, seq_len, activation_checkpointing, method"""


def _expect(options: argparse.Namespace) -> int:
    from scalemark.analysis.compare import expect

    with contextlib.redirect_stdout(sys.stderr):  # loading a store prints progress
        answer = expect.ask(chosen_store(options), options.terms)
    terminal.say(json.dumps(expect.as_object(answer), indent=2) if options.json else "\n".join(expect.as_lines(answer)))
    return 0


def add_to(commands: "argparse._SubParsersAction[Parser]") -> None:
    parser = commands.add_parser(
        "expect",
        parents=[store_option()],
        help="what others got from this hardware, and whether a figure is normal",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("terms", nargs="+", metavar="RUN|FILE|KEY=VALUE", help="or a card, such as 8xA100")
    parser.add_argument("--json", action="store_true", help="print one object, with each figure and its source")
    parser.set_defaults(command=_expect)
