"""Opens a status page in the system's Chromium, without a window."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright
from processes import WAIT_LIMIT

expect.set_options(timeout=WAIT_LIMIT * 1000)

_FIND_PIXELS = """(canvas, name) => {
    const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const wanted = parseInt(getComputedStyle(canvas).getPropertyValue(name).slice(1), 16);
    const found = [];
    for (let i = 0; i < data.length; i += 4) {
        const colour = (data[i] << 16) | (data[i + 1] << 8) | data[i + 2];
        if (colour === wanted) found.push({ x: (i / 4) % width, y: Math.floor(i / 4 / width) });
    }
    return found;
}"""


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "the tests of the status page need chromium on the PATH; on Debian: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


class StatusPage:
    """`tab` is Playwright's page. `settings` are those of a Playwright context, such as `viewport`."""

    def __init__(self, browser, url, **settings):
        self.url = url
        self.tab = browser.new_context(**settings).new_page()
        self.tab.set_default_timeout(WAIT_LIMIT * 1000)
        self.requests, self.errors = [], []
        self.tab.on("request", lambda request: self.requests.append(request.url))
        self.tab.on("pageerror", lambda error: self.errors.append(str(error)))
        self.tab.on("console", self._note_complaint)

    def _note_complaint(self, message):
        # A request that fails because the job is away is no fault of the page.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.errors.append(message.text)

    def open(self):
        self.tab.goto(self.url)
        return self

    def __call__(self, selector):
        return self.tab.locator(selector)

    def pixels(self, colour):
        """The points of the grid that have the colour of a CSS variable."""
        return self("#grid").evaluate(_FIND_PIXELS, colour)

    def close(self):
        """The page must have raised no error, kept to its policy, and asked only for the status."""
        self.tab.context.close()
        assert not self.errors, self.errors
        assert set(self.requests) == {self.url, f"{self.url}status"}, set(self.requests)
