"""ONNX Runtime as a device."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any

from onnxscope.device.base import Details
from onnxscope.errors import DeviceError, InputError, checked_items
from onnxscope.runtime.sessions.ort_optimizers import optimizer_names
from onnxscope.runtime.sessions.ort_options import asked_arithmetic, spelled, tf32_caveat, uses_tf32
from onnxscope.runtime.sessions.ort_providers import find_provider, onnxruntime, short_name
from onnxscope.runtime.sessions.ort_session import OrtSession, plain_errors
from onnxscope.runtime.sessions.runtime import ModelFile, Runtime, Session
from onnxscope.runtime.sessions.settings import as_call, checked_entries
from onnxscope.text import listing, printable

_LEVELS = {
    "disabled": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "layout": "ORT_ENABLE_LAYOUT",
    "all": "ORT_ENABLE_ALL",
}
_HOST = "ort:cpu"
_OPTIMISED_WEIGHTS = "session.optimized_model_external_initializers_file_name"
_DISABLED_ENTRY = "optimization.disable_specified_optimizers"


@dataclass(frozen=True)
class OrtDevice:
    """ONNX Runtime with settings, as a device. "ort:cuda" is short for `OrtDevice("cuda")`.

    `optimization` is "disabled", "basic", "extended", "layout" or "all". Left out, values are
    recorded at "disabled", and a plain run is made at "all", as ONNX Runtime does by default.
    `threads` is the number for each node, and `options` go to the provider. `config` has the
    session's configuration entries, and `custom_op_libraries` the paths of shared libraries to
    register. `disabled_optimizers` names graph transformers and rewrite rules to leave out.
    """

    provider: str = "cpu"
    _: KW_ONLY
    optimization: str | None = None
    threads: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    config: Mapping[str, Any] = field(default_factory=dict, hash=False)
    custom_op_libraries: Sequence[str | os.PathLike[str]] = ()
    disabled_optimizers: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.provider, str):
            raise InputError(f"provider is a name such as 'cuda', not {self.provider!r}.")
        if self.optimization not in (None, *_LEVELS):
            levels = ", ".join(map(repr, _LEVELS))
            raise InputError(f"optimization is one of {levels}, not {self.optimization!r}.")
        if self.threads is not None and not (
            isinstance(self.threads, Integral) and 0 < self.threads < 2**15
        ):
            raise InputError(f"threads is a whole number from 1, not {self.threads!r}.")
        libraries = checked_items(
            self.custom_op_libraries, str | os.PathLike, "custom_op_libraries", "paths"
        )
        checked = {
            "options": checked_entries(self.options, "options", "{'device_id': 1}"),
            "config": checked_entries(self.config, "config", "{'session.disable_prepacking': 1}"),
            # A sweep's workers have other current folders.
            "custom_op_libraries": tuple(str(Path(p).expanduser().absolute()) for p in libraries),
            "disabled_optimizers": _checked_optimizers(self.disabled_optimizers),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return as_call(self)


class OrtRuntime(Runtime):
    """One execution provider of ONNX Runtime, with the settings of an `OrtDevice`."""

    host = _HOST
    without_int8 = 'The session entry "session.qdq_matmulnbits_accuracy_level" = "1" stops that.'
    without_saturation = 'So does the session entry "session.x64quantprecision" = "1".'

    def __init__(self, settings: OrtDevice) -> None:
        self._settings = settings
        self._provider = find_provider(settings.provider, settings.options.get("device_id"))
        self._short = short_name(self._provider.name)
        self._threads = settings.threads
        self._options = spelled(settings.options, self._short)
        self._config = spelled(settings.config)
        self._libraries = [*map(str, settings.custom_op_libraries)]
        # The keyword for these would replace the entry's.
        listed = filter(None, self._config.get(_DISABLED_ENTRY, "").split(";"))
        self._disabled = sorted({*settings.disabled_optimizers, *listed})
        self._effective = dict(self._options)
        self.name = f"ort:{self._short}"
        self.exposed_level = settings.optimization or "disabled"
        self.levels = _levels_up_to(settings.optimization or "all")
        self.kernel = "onnxruntime"
        if self.exposed_level != "disabled":
            self.kernel += f", optimization={self.exposed_level}"
        if self.name == _HOST:
            self.sessions_kept = 4096

    def details(self) -> Details:
        details = super().details() | {
            "onnxruntime": onnxruntime().__version__,
            "provider": self._provider.name,
            "optimization": self.exposed_level,
            "threads": self._threads and int(self._threads),
            "options": dict(self._effective),
            "config": dict(self._config),
            "custom_op_libraries": list(self._libraries),
            "disabled_optimizers": list(self._disabled),
            "tf32": uses_tf32(self._short, self._effective),
        }
        if allow := asked_arithmetic(self._config | self._options):
            details["allow"] = allow
        if self._short == "openvino":
            details["fuses_exposed"] = True
        if self.name != _HOST:
            details["hardware"] = self._provider.hardware
        return details

    def caveats(self) -> list[str]:
        return [tf32_caveat(self._short)] if uses_tf32(self._short, self._effective) else []

    def seed(self, seed: int) -> None:
        onnxruntime().set_seed(seed % 2**63)

    def open(
        self, file: ModelFile, outputs: Sequence[str], level: str | None, *, timed: bool = False
    ) -> Session:
        options = self._session_options(level, self._threads or 0)
        options.enable_profiling = timed
        options.profile_file_prefix = str(file.folder / "profile")
        # An arena would stay whole for as long as any one value of the run does.
        options.enable_cpu_mem_arena = not timed
        # No provider computes these, and OpenVINO's cannot compile a model that returns one.
        constants = {} if self.name == _HOST else file.constants_among(outputs)
        computed = [name for name in outputs if name not in constants]
        session = self._start(file, computed or outputs, options)
        return OrtSession(session, patient=True, keeps=file, known=constants if computed else {})

    def open_alone(self, file: ModelFile, outputs: Sequence[str]) -> Session:
        # With a session for each node, none may keep idle threads or an arena of its own.
        options = self._session_options(self.exposed_level, 1)
        options.enable_cpu_mem_arena = False
        session = self._start(file, outputs, options)
        keeps = file if any(file.folder.iterdir()) else None  # It may map large weights.
        return OrtSession(session, patient=False, keeps=keeps)

    def optimise(self, file: ModelFile, outputs: Sequence[str]) -> Path | None:
        path = Path(tempfile.mkdtemp(dir=file.folder), "optimised.onnx")
        options = self._session_options(self.levels[-1], 1)
        options.optimized_model_filepath = str(path)
        options.add_session_config_entry(_OPTIMISED_WEIGHTS, "optimised.data")
        try:
            self._start(file, outputs, options)
        except (NotImplementedError, RuntimeError):  # As when a provider has compiled some nodes.
            return None
        return path

    def optimizers(self) -> Sequence[str]:
        return optimizer_names()

    def restricted(self, level: str | None, disabled: Sequence[str] = ()) -> Runtime:
        names = [*self._settings.disabled_optimizers, *disabled]
        return OrtRuntime(replace(self._settings, optimization=level, disabled_optimizers=names))

    def as_code(self) -> str:
        if (level := self.levels[-1] or "all") == "all" or self._disabled:
            return f"onnxruntime.InferenceSession(path, disabled_optimizers={self._disabled})"
        constant = f"onnxruntime.GraphOptimizationLevel.{_LEVELS[level]}"
        return f"session_options.graph_optimization_level = {constant}"

    def _session_options(self, level: str | None, threads: int) -> Any:
        runtime = onnxruntime()
        options = runtime.SessionOptions()
        named = _LEVELS[level or "disabled"]
        options.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, named)
        options.intra_op_num_threads = int(threads)
        options.log_severity_level = 4  # Its errors reach the user as ours.
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        for key, value in self._config.items():
            options.add_session_config_entry(key, value)
        for library in self._libraries:
            _register_library(options, library)
        return options

    def _start(self, file: ModelFile, outputs: Sequence[str], options: Any) -> Any:
        path, (name, plugin_device, _) = file.giving(outputs), self._provider
        with plain_errors():
            if plugin_device:
                options.add_provider_for_devices([plugin_device], self._options)
            providers = None if plugin_device else [(name, self._options)]
            session = onnxruntime().InferenceSession(
                path, options, providers, enable_fallback=False, disabled_optimizers=self._disabled
            )
        path.unlink()
        session.disable_fallback()  # Before 1.23, the keyword is ignored.
        if name not in session.get_providers():
            raise DeviceError(
                f"ONNX Runtime could not start {name}, and fell back to the CPU. It usually lacks "
                "a library or refuses an option, and says which on standard error."
            )
        self._effective |= session.get_provider_options().get(name, {})
        return session


def _checked_optimizers(given: object) -> tuple[str, ...]:
    names = checked_items(given, str, "disabled_optimizers", "names")
    for name in names:
        if not name or {",", ";", " "} & set(name):  # ONNX Runtime would ignore it.
            raise InputError(
                f"disabled_optimizers takes each name alone, such as 'GeluFusionL2', not {name!r}."
            )
    return tuple(names)


def _register_library(options: Any, path: str) -> None:
    try:
        with plain_errors():
            options.register_custom_ops_library(path)
    except RuntimeError as error:
        raise DeviceError(
            f"{path!r} is no library of custom operators that ONNX Runtime can load: "
            f"{printable(str(error)).rstrip('.')}."
        ) from error


def _levels_up_to(wanted: str) -> list[str]:
    runtime = onnxruntime()
    known = [n for n, level in _LEVELS.items() if hasattr(runtime.GraphOptimizationLevel, level)]
    if wanted not in known:
        raise DeviceError(
            f"ONNX Runtime {runtime.__version__} has no optimisation level {wanted!r}. "
            f"It has {listing(known)}."
        )
    return known[: known.index(wanted) + 1]
