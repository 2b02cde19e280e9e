"""Headless Chromium, and short ways to use the dashboard in it."""

import os
from contextlib import contextmanager

from selenium import webdriver
from selenium.common.exceptions import JavascriptException, TimeoutException
from selenium.webdriver.common.by import By

from tests.support.tools import eventually, require_program

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]
DESKTOP, TABLET, PHONE = 1280, 820, 375

# The page's refresh waits for `Tab.refresh` instead of its timer, and its clock for `Tab.wait`.
INJECTED_TIME = """
window.setTimeout = (then) => (window.nextRefresh = then);
window.elapsedMs = 0;
performance.now = () => window.elapsedMs;
"""


@contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = require_program("chromium")
    for flag in FLAGS:
        options.add_argument(flag)
    # The proxy of the cluster's test has a certificate of the test's own making.
    options.accept_insecure_certs = True
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = webdriver.ChromeService(require_program("chromedriver"))
    with webdriver.Chrome(options, service) as driver:
        driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": INJECTED_TIME})
        yield driver


class Tab:
    def __init__(self, driver):
        self.driver, self.run, self._send = driver, driver.execute_script, driver.execute_cdp_cmd
        driver.get("about:blank")
        driver.get_log("browser")
        self._send("Network.clearBrowserCookies", {})
        self.look()
        self.point_at((0, 0))

    def look(self, width=DESKTOP, scheme="light", height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self._send("Emulation.setDeviceMetricsOverride", size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self._send("Emulation.setEmulatedMedia", {"features": features})

    def open(self, url):
        self.driver.get(url)

    def refresh(self):
        self.driver.execute_async_script("window.nextRefresh().then(arguments[0])")

    def wait(self, seconds=1):
        self.run("window.elapsedMs += arguments[0]", seconds * 1_000)

    def text(self, selector="main"):
        return self.run("return document.querySelector(arguments[0]).innerText", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return [" ".join(text.split()) for text in self.run(script, selector)]

    def find(self, text, within="body"):
        """The first link or button with this text."""
        script = """
            const [text, within] = arguments;
            const targets = document.querySelectorAll(`${within} :is(a, button, summary)`);
            return [...targets].find((target) => target.textContent.trim() === text);
        """
        target = self.run(script, text, within)
        assert target, f"there is no {text!r} in: {self.text('body')}"
        return target

    def place_of(self, text, within="body"):
        script = """
            arguments[0].scrollIntoView({block: "nearest"});
            const box = arguments[0].getClientRects()[0];
            return [box.x + box.width / 2, box.y + box.height / 2];
        """
        return self.run(script, self.find(text, within))

    def point_at(self, place):
        self._mouse("mouseMoved", place)

    def press(self, place, count=1):
        """`count` is 2 for what the system takes as the second click of a double click."""
        for kind in ("mousePressed", "mouseReleased"):
            self._mouse(kind, place, button="left", clickCount=count)

    def _mouse(self, kind, place, **more):
        self._send("Input.dispatchMouseEvent", {"type": kind, "x": place[0], "y": place[1], **more})

    @contextmanager
    def navigating(self):
        self.run("window.isOldPage = true")
        yield
        eventually(self._has_loaded)

    def _has_loaded(self):
        try:
            return self.run("return !window.isOldPage && document.readyState === 'complete'")
        except (JavascriptException, TimeoutException):
            return False

    def click(self, text, within="body"):
        """Looks at the page for a second, clicks, and waits for the next page."""
        self.wait()
        place = self.place_of(text, within)
        with self.navigating():
            self.press(place)
        self.point_at((0, 0))

    def type(self, name, text):
        field = self.driver.find_element(By.CSS_SELECTOR, f"[name={name}]:not([type=hidden])")
        if field.tag_name == "input":
            field.clear()
        field.send_keys(text)

    def assert_clean(self):
        """No user's text became an element, and the page broke no rule of its own policy."""
        assert self.driver.find_elements(By.CSS_SELECTOR, "img, main script, bdi *") == []
        assert self.driver.get_log("browser") == []
