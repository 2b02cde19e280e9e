"""`python -m tests.dashboard.screenshots FOLDER` takes a picture of each page in each scene.

docs/dashboard.png is trouble-0-desktop.png.
"""

import sys
import tempfile
from pathlib import Path

from tests.dashboard import browser, scenes
from tests.support.clock import ManualClock
from tests.support.servers import Server

LOOKS = {
    "desktop": (browser.DESKTOP, "light"),
    "dark": (browser.DESKTOP, "dark"),
    "phone": (browser.PHONE, "light"),
}
SCENES = {
    "empty": lambda _: ["/", "/jobs", "/runs"],
    "busy": lambda server: scenes.busy(server, minutes=55),
    "trouble": scenes.in_trouble,
    "workflow": scenes.workflow,
    "events": scenes.events,
}
TALLEST_PX = 1_800


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as data, browser.chromium() as driver:
        server = Server(f"{data}/dueline.db", clock=ManualClock(), http="127.0.0.1:0")
        tab = browser.Tab(driver)
        for scene, fill in SCENES.items():
            for number, path in enumerate(fill(server)):
                tab.open(server.running.http_url + path)
                for name, look in LOOKS.items():
                    tab.look(*look)
                    tab.look(*look, min(tab.run("return document.body.offsetHeight"), TALLEST_PX))
                    driver.save_screenshot(folder / f"{scene}-{number}-{name}.png")
        server.api.close()
        server.stop()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
