"""The report as one HTML document, which asks the network for nothing."""

from __future__ import annotations

import base64
import hashlib
from html import escape
from urllib.parse import quote

from onnxscope.assets import REPORT_CODE
from onnxscope.debugger.cursor import Cursor
from onnxscope.model.program import Program
from onnxscope.report import contents
from onnxscope.report.why import worst_element
from onnxscope.view import modules
from onnxscope.view.calls import Strip
from onnxscope.view.why.chain import Chain
from onnxscope.why.element import Element


def to_html(
    program: Program,
    cursor: Cursor | None,
    summary: str,
    asked: Element | None = None,
    strip: Strip | None = None,
) -> str:
    """Where scripts are forbidden, as in some CI servers' pages, `summary` and a picture show.

    It holds the chain of the element that was `asked` about, or else of the worst.
    """
    if asked and Chain(asked).lapse(cursor):
        asked = None
    if cursor and not asked and (asked := worst_element(cursor)):
        summary += f"\n\n{asked!r}"
    archive, still = contents.render(program, cursor, asked, strip)
    linker = modules.script("report.js", REPORT_CODE).replace("export default", "const load =", 1)
    script = f"{linker}(await load())(document.body);\n"
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}' blob:; "
        "style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"
    )
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(program.name)} · onnxscope</title>
<link rel="icon" href="data:,">
<style>{modules.style_sheet(REPORT_CODE)}</style>
</head>
<body class="ox-report">
<pre>{escape(summary)}</pre>
<img alt="The model's graph" src="data:image/svg+xml,{quote(still, safe=" =:/,;()")}">
<p><em>With JavaScript allowed, this page is interactive.</em></p>
<script type="application/octet-stream" id="archive">{base64.b64encode(archive).decode()}</script>
<script type="module">{script}</script>
</body>
</html>
"""
