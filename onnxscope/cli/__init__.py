"""The `onnxscope` command."""

from __future__ import annotations

import traceback
import warnings
from collections.abc import Sequence

import click

from onnxscope.cli.commands import onnxscope
from onnxscope.cli.output import BAD_INPUT, INTERRUPTED, OUR_FAULT, complain
from onnxscope.errors import OnnxScopeError


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(f"Warning: {message}")
            return int(onnxscope.main(argv, "onnxscope", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
    except OnnxScopeError as error:
        complain(f"Error: {error}")
    except click.Abort:
        return INTERRUPTED
    except Exception:  # Python would exit with 1, which a script takes for a finding.
        complain(f"{traceback.format_exc()}This is a bug in onnxscope.")
        return OUR_FAULT
    return BAD_INPUT
