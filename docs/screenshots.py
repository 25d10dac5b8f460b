"""Draw the README's screenshot from the running app: `make screenshots`."""

import asyncio
import re
from pathlib import Path

from tests.driving import opened
from tests.support import SAMPLES


async def main() -> None:
    async with opened(SAMPLES / "support-bot/tally.toml", size=(140, 34), paints=True) as terminal:
        await terminal.watching()
        await terminal.press("n")
        svg = terminal.app.export_screenshot()
    # The picture should need no network, so it uses the reader's own fonts.
    svg = re.sub(r"@font-face \{.*?\}|<!--.*?-->", "", svg, flags=re.DOTALL).replace(
        "<svg ", '<svg xml:space="preserve" '
    )
    Path(__file__).with_name("inspector.svg").write_text(svg, encoding="utf-8")


if __name__ == "__main__":
    asyncio.run(main())
