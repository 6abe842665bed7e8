"""After rendering: drop the scripts that Quarto loads from the internet beside any HTML output."""

import os
import re
from pathlib import Path

UNUSED = re.compile(r"<script[^>]*(/requirejs@|/jquery@|>define\('jquery').*?</script>")
for page in Path(os.environ["QUARTO_PROJECT_OUTPUT_DIR"]).rglob("*.html"):
    page.write_text(UNUSED.sub("", page.read_text("utf-8")), "utf-8")
