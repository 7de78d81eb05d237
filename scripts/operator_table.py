"""Write the table in docs/operators.md from the registry: python -m scripts.operator_table"""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path

from onnxscope.ops.registry import KERNELS
from onnxscope.runtime.control import DRIVEN

PAGE = Path(__file__).parent.parent / "docs/operators.md"
_GENERATED = re.compile(r"(?<=<!-- generated -->\n).*?(?=<!-- end -->)", re.DOTALL)


def table() -> str:
    """Return a row for each domain and module. An operator that stays on the host is marked."""
    rows = defaultdict(list)
    for (domain, op_type), kernels in KERNELS.items():
        newest = max(kernels, key=lambda kernel: kernel.since)
        module = newest.function.__module__.removeprefix("onnxscope.ops.")
        rows[domain, f"`{module}`"].append(op_type + "*" * (newest.host is True))
    for domain, op_type in DRIVEN:
        rows[domain, "interpreter"].append(op_type)
    lines = ["| Domain | Module | Operators |", "|---|---|---|"]
    for (domain, module), names in sorted(rows.items()):
        operators = ", ".join(sorted(names)).replace("*", r"\*")
        lines.append(f"| {domain or 'default'} | {module} | {operators} |")
    return "\n".join(lines) + "\n"


def updated_page() -> str:
    return _GENERATED.sub(lambda _: table(), PAGE.read_text("utf-8"))


if __name__ == "__main__":
    PAGE.write_text(updated_page(), "utf-8")
