"""The commands and their options. Each imports its work only when called, so help is instant."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click

from onnxscope import __version__
from onnxscope.cli.output import say, say_json

PRECISIONS = ("float16", "bfloat16", "float32", "float64")

_PATH = click.Path(path_type=Path, readable=False)  # The readers say better what is wrong.
_PRECISION = click.Choice(PRECISIONS, case_sensitive=False)
_SIZE = re.compile(r"(\d+\.?\d*(?:e\+?\d+)?|\.\d+) *(?:([kmgt])(i?))?b?")
_DEVICES = "cpu (the default), cuda[:N], ort[:PROVIDER] or openvino[:DEVICE]; or several: cuda,cpu."

_inputs = click.option(
    "-i",
    "--inputs",
    type=_PATH,
    help="Saved values, such as an .npz file, a trace or a capture. Left out, they are generated.",
)
_device = click.option("-d", "--device", default="cpu", metavar="DEVICE", help=_DEVICES)
_precision = click.option("-p", "--precision", type=_PRECISION, help="Run every float in this.")
_keep_float32 = click.option(
    "--keep-float32",
    multiple=True,
    metavar="NODES",
    help="Exempt nodes from the precision, by name, glob, scope or operator. Repeatable.",
)
_seed = click.option("--seed", default=0, help="Decides what random operators draw.")
_keep = click.option(
    "--keep", multiple=True, metavar="VALUES", help="Keep only these, by name, glob or scope."
)
_memory_limit = click.option(
    "--memory-limit", type=float, metavar="BYTES", help="Values beyond it, such as 4e9, go to disk."
)
_weights = click.option(
    "--weights",
    type=click.Choice(["embed", "reference"]),
    default="embed",
    help="Copy the weights into the trace (the default), or refer to the model's file.",
)
_allow = click.option(
    "--allow",
    type=click.Choice(["tf32", "float16", "bfloat16", "int8"]),
    help="Accept a side that computes in this, though its types are finer.",
)
_rtol = click.option("--rtol", type=float, help="Relative tolerance, in place of ours.")
_atol = click.option("--atol", type=float, help="Absolute tolerance.")
_mask = click.option("--mask", metavar="INPUT", help="Leave out padding, where this input is 0.")
_workers = click.option("--workers", type=click.IntRange(1), help="Run in so many processes.")
_scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def _entries(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    entries = {}
    for entry in given:
        key, equals, value = entry.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"{entry!r} is not KEY=VALUE.")
        entries[key] = value
    return entries


def _bytes(_: click.Context, __: click.Parameter, given: str | None) -> float | None:
    if given is None:
        return None
    if not (found := _SIZE.fullmatch(given.strip().lower())):
        raise click.BadParameter(f"{given!r} is not a size such as 40MB, 1.5GiB or 4e7.")
    number, prefix, is_binary = found.groups()
    return float(number) * math.pow(1024 if is_binary else 1000, " kmgt".index(prefix or " "))


_ENTRIES: dict[str, Any] = {"multiple": True, "metavar": "KEY=VALUE", "callback": _entries}
_SETTINGS: dict[str, tuple[str, dict[str, Any], str]] = {
    "optimization": (
        "--optimization",
        {"multiple": True, "metavar": "LEVEL"},
        "ONNX Runtime's level: disabled, basic, extended, layout or all.",
    ),
    "disabled_optimizers": (
        "--disable-optimizer",
        {"multiple": True, "metavar": "NAME"},
        "An optimiser of ONNX Runtime to leave out. Repeatable.",
    ),
    "custom_op_libraries": (
        "--custom-op-library",
        {"multiple": True, "type": _PATH},
        "A library of operators for ONNX Runtime. Repeatable.",
    ),
    "config": ("--config", _ENTRIES, "A session configuration entry of ONNX Runtime. Repeatable."),
    "options": ("--provider-option", _ENTRIES, "An option of ONNX Runtime's provider. Repeatable."),
    "threads": ("--threads", {"type": click.IntRange(1)}, "ONNX Runtime's threads for each node."),
    "properties": ("--property", _ENTRIES, "A property of OpenVINO. Repeatable."),
}
"""The option for each setting of a device: its flag, how it is read, and its help."""


def _settings(command: Callable[..., int]) -> Callable[..., int]:
    """Add the options of `_SETTINGS` to a command, which gets them as one argument."""

    @wraps(command)
    def gathering(**options: Any) -> int:
        settings = {name: options.pop(name) for name in _SETTINGS}
        return command(settings=settings, **options)

    decorated: Callable[..., int] = gathering
    for name, (flag, reading, text) in reversed(_SETTINGS.items()):
        decorated = click.option(flag, name, help=text, **reading)(decorated)
    return decorated


def _examples(*lines: str) -> str:
    return "\b\nExamples:" + "".join(f"\n  onnxscope {line}" for line in lines)


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=_examples(
        "check model.onnx",
        "run model.onnx -i inputs.npz -d cuda -o gpu.onnxtrace",
        "compare gpu.onnxtrace model.onnx",
        "show gpu.onnxtrace",
    ),
)
@click.version_option(__version__, message="onnxscope %(version)s")
def onnxscope() -> None:
    """A debugger for ONNX models.

    The exit status is 0 for agreement, 1 for a finding and 2 for bad input.
    """


@onnxscope.command(
    epilog=_examples(
        "run model.onnx -i inputs.npz",
        "run model.onnx -i inputs.npz -d cuda -o gpu.onnxtrace --weights reference",
        "run model.onnx -p float16 -o values.npz -o timeline.json",
    )
)
@click.argument("model", type=_PATH)
@_inputs
@_device
@_precision
@_keep_float32
@_seed
@_keep
@_memory_limit
@click.option("--max-events", type=int, help="Stop after so many events, 5,000,000 by default.")
@click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    metavar="PATH",
    help="The trace file; by default the model's name with .onnxtrace, in this folder. A name that "
    "ends in .npz gets the values, .json the timeline, and / ONNX's test layout. Repeatable.",
)
@_weights
@_settings
@_json
def run(**options: Any) -> int:
    """Run a model and save every value.

    If a node fails, the trace so far is saved and the exit status is 1.
    """
    from onnxscope.cli.running import run_and_save

    return run_and_save(**options)


@onnxscope.command(
    epilog=_examples(
        "compare gpu.onnxtrace cpu.onnxtrace",
        "compare model.onnx call.onnxcapture",
        "compare model.onnx dump.npz -i inputs.npz --report report.html",
        "compare model.onnx outputs.json -i inputs.json",
        "compare int8.onnx model.onnx -i inputs.npz",
        "compare model.onnx -d cuda -d ort",
        "compare model.onnx -d ort --disable-optimizer LayerNormFusionL1",
        "compare model.onnx -p float16",
    )
)
@click.argument("actual", type=_PATH)
@click.argument("expected", type=_PATH, required=False)
@click.option(
    "-i",
    "--inputs",
    type=_PATH,
    help="Saved values, a trace or a capture. By default the other side's, or generated ones.",
)
@click.option("-d", "--device", "devices", multiple=True, metavar="DEVICE", help=_DEVICES)
@click.option(
    "-p", "--precision", "precisions", multiple=True, type=_PRECISION, help="Run floats in this."
)
@_keep_float32
@_seed
@_allow
@_rtol
@_atol
@_mask
@click.option(
    "--name",
    "names",
    multiple=True,
    nargs=2,
    metavar="THEIRS OURS",
    help="Pair a value of the other side with one of the model. Repeatable.",
)
@click.option("--report", type=_PATH, help="Also write an .html report or an .svg picture.")
@_settings
@_json
def compare(**options: Any) -> int:
    """Name the node at which two runs part.

    Each side is a trace, saved calls, a model, saved values or a capture of a PyTorch module.
    Without EXPECTED, a model is compared with itself. The first --device and --precision are for
    the first model, and any second ones for the second.
    """
    from onnxscope.cli.comparing import compare_files

    return compare_files(**options)


@onnxscope.command(
    epilog=_examples(
        "decode model.onnx --prompt 1,2,3 --steps 32 --check-cache",
        "decode model.onnx --prompt Hello -p float16 --against cpu -o half.onnxtrace",
        "decode int4.onnx --prompt 1,2,3 --against model.onnx",
        "decode decoder_model_merged.onnx --prompt 0 -i encoded.npz --json",
    )
)
@click.argument("model", type=_PATH)
@click.option(
    "--prompt",
    required=True,
    help="Ids, such as 1,2,3, or a text for the tokenizer.json beside the model.",
)
@click.option("--steps", type=click.IntRange(1), help="The tokens to decode, 32 by default.")
@click.option(
    "-i", "--inputs", type=_PATH, help="Saved inputs that stay fixed, such as an encoder's output."
)
@_device
@_precision
@_keep_float32
@_seed
@_keep
@_memory_limit
@click.option("--check-cache", is_flag=True, help="Compare each call with a run without a cache.")
@click.option(
    "--against",
    metavar="SIDE",
    help="Compare with a device, a precision, another model or saved calls, on its tokens.",
)
@_allow
@click.option("-o", "--save", "output", type=_PATH, help="Save the calls to this .onnxtrace file.")
@_weights
@_settings
@_json
def decode(**options: Any) -> int:
    """Decode tokens greedily, and judge each call.

    The exit status is 1 if a call fails, or if --check-cache or --against has a finding.
    """
    from onnxscope.cli.decoding import decode_file

    return decode_file(**options)


@onnxscope.command(
    epilog=_examples(
        "sweep model.onnx samples/ --candidate float16",
        "sweep model.onnx samples/*.npz --candidate int8.onnx --workers 8",
        "sweep model.onnx samples/ --candidate cuda --baseline ort --scheduler tcp://head:8786",
    )
)
@click.argument("model", type=_PATH)
@click.argument("samples", type=_PATH, nargs=-1, required=True)
@click.option("-c", "--candidate", required=True, help="A device, a precision or another model.")
@click.option("-b", "--baseline", help="Likewise. By default, the model on the CPU.")
@_workers
@_scheduler
@_allow
@_rtol
@_atol
@_mask
@_settings
@_json
def sweep(**options: Any) -> int:
    """Compare two runs over a data set.

    SAMPLES are saved inputs, or one folder of them.
    """
    from onnxscope.cli.sweeping import sweep_files

    return sweep_files(**options)


@onnxscope.command(
    epilog=_examples(
        "repair model.onnx samples/ --candidate float16 -o half.onnx",
        "repair model.onnx samples/ --candidate int8.onnx --max-error 0.05 -o fixed.onnx",
        "repair model.onnx samples/*.npz -c int8.onnx --max-size 40MB --workers 8 -o fixed.onnx",
    )
)
@click.argument("model", type=_PATH)
@click.argument("samples", type=_PATH, nargs=-1, required=True)
@click.option(
    "-c", "--candidate", required=True, help="float16, bfloat16, or a quantized copy of the model."
)
@click.option("-o", "--output", type=_PATH, required=True, help="The model to write.")
@click.option(
    "--max-error",
    type=click.FloatRange(0),
    default=0.01,
    metavar="ERROR",
    help="The largest relative L2 error of an output on a sample, 0.01 by default.",
)
@click.option(
    "--max-size", metavar="SIZE", callback=_bytes, help="The most to write, such as 40MB."
)
@click.option(
    "--keep-io-types/--no-keep-io-types",
    default=True,
    help="Whether inputs and outputs stay float32, as they do by default.",
)
@_mask
@_workers
@_scheduler
@_json
def repair(**options: Any) -> int:
    """Write a half-precision or quantized model that is right.

    It keeps in float32 what it must. MODEL is the float32 original, and SAMPLES are saved inputs,
    or one folder of them. If the goal is not met, the best model is written and the exit status
    is 1.
    """
    from onnxscope.cli.repairing import repair_files

    return repair_files(**options)


@onnxscope.command(
    epilog=_examples(
        "check model.onnx",
        "check model.onnx -i inputs.npz -p float16 --json",
        "check calls.onnxtrace",
    )
)
@click.argument("model", type=_PATH)
@_inputs
@_device
@_precision
@_keep_float32
@_seed
@_settings
@_json
def check(**options: Any) -> int:
    """Report a model's problems, node by node.

    It runs ONNX's checker and strict shape inference, looks for a kernel for each node, and then
    runs the model to find failures, NaN and infinity. Given saved calls, it checks their cache.
    """
    from onnxscope.cli.checking import check_file

    return check_file(**options)


@onnxscope.command(
    epilog=_examples(
        "show model.onnx", "show model.onnx -o graph.svg", "show gpu.onnxtrace -o report.html"
    )
)
@click.argument("file", type=_PATH)
@click.option("-o", "--output", type=_PATH, help="Write this .svg or .html file instead.")
def show(file: Path, output: Path | None) -> None:
    """Open a model or a trace in JupyterLab, or draw it."""
    from onnxscope.cli.showing import show_file

    show_file(file, output)


@onnxscope.command(epilog=_examples("devices", "devices --json"))
@_json
def devices(as_json: bool) -> None:
    """List the devices that work here, and why others do not."""
    from onnxscope.runtime import choice

    found = choice.devices()
    if as_json:
        say_json({"devices": dict(found), "unavailable": found.unavailable})
    else:
        say(found)


@onnxscope.command(epilog=_examples("demo", "demo --no-lab"))
@click.option("--no-lab", is_flag=True, help="Only print the culprit.")
def demo(no_lab: bool) -> None:
    """Find the bug in the example model, then open the tour."""
    from onnxscope.cli.demo import open_tour, print_culprit

    print_culprit()
    if not no_lab:
        open_tour()
