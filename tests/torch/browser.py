"""Opens a status page in the system's Chromium, without a window."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright
from processes import WAIT_LIMIT

expect.set_options(timeout=WAIT_LIMIT * 1000)


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "the tests of the status page need chromium on the PATH; on Debian: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


class StatusPage:
    """`tab` is Playwright's page. `settings` are those of a Playwright context, such as `viewport`."""

    def __init__(self, browser, address, **settings):
        self.url = f"http://{address}/"
        self.tab = browser.new_context(**settings).new_page()
        self.tab.set_default_timeout(WAIT_LIMIT * 1000)
        self.requests, self.errors = [], []
        self.tab.on("request", lambda request: self.requests.append(request))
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

    def check(self):
        """The page has raised no error, broken no rule of its policy, and asked only for the status."""
        assert not self.errors
        assert {request.url for request in self.requests} == {self.url, f"{self.url}status"}
