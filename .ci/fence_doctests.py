"""Shows the doctests in docstrings as code in the API reference.

Markdown would otherwise read a line that starts with `>>>` as a nested quotation.
`mkdocs.yml` loads this file. It is not under docs/, where pytest would import it.
"""

import re
from typing import Any

import griffe

DOCTEST = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


class FenceDoctests(griffe.Extension):
    """Puts a Markdown code fence around each doctest."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring is not None:
            text = obj.docstring.value
            obj.docstring.value = DOCTEST.sub(r"```pycon\n\g<0>\n```", text)
