"""Where the files are that ship with the package but live outside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE / "_assets" if (_PACKAGE / "_assets").is_dir() else _PACKAGE.parent

BROWSER_CODE = _ROOT / "extension" / "src"
REPORT_CODE = _ROOT / "extension" / "report"
VIEWER_CODE = _ROOT / "extension" / "lab"
TOUR_NOTEBOOK = _ROOT / "notebooks" / "tour.ipynb"
