"""Pages can be read: on a phone, in both colour schemes, and from the keyboard."""

from dueline_server.web.actions import ACTIONS
from tests.dashboard import scenes
from tests.dashboard.browser import DESKTOP, PHONE, TABLET
from tests.support.calls import result

OFF_SCREEN = """
    const isOut = (box) => box.width && (box.left < 0 || box.right > innerWidth);
    return [...document.querySelectorAll("main *, nav a")]
        .filter((element) => element.checkVisibility() && isOut(element.getBoundingClientRect()))
        .map((element) => element.outerHTML.slice(0, 80));
"""
# WCAG's contrast ratio of each text, with the backgrounds behind it painted over each other.
FAINT_TEXTS = """
    const paint = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
    const luminance = (colour) => {
        paint.fillStyle = colour;
        paint.fillRect(0, 0, 1, 1);
        const [red, green, blue] = [...paint.getImageData(0, 0, 1, 1).data].map((byte) =>
            byte <= 10 ? byte / 255 / 12.92 : ((byte / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
    };
    const behind = (element) => {
        if (element !== document.body) behind(element.parentElement);
        return luminance(getComputedStyle(element).backgroundColor);
    };
    const hasText = (element) => [...element.childNodes].some((node) => node.data?.trim());
    return [...document.querySelectorAll("body *")]
        .filter((element) => element.checkVisibility() && hasText(element))
        .filter((element) => {
            const ratio = behind(element) / luminance(getComputedStyle(element).color);
            return Math.max(ratio, 1 / ratio) < 4.5;
        })
        .map((element) => element.outerHTML.slice(0, 80));
"""
# The buttons, and the fields beside them, that a finger could not press once scrolled to.
UNREACHABLE = """
    return [...document.querySelectorAll("main :is(button, .button, input:not([type=hidden]))")]
        .filter((control) => {
            control.scrollIntoView({block: "center"});
            const {x, y, width, height} = control.getBoundingClientRect();
            const hit = document.elementFromPoint(x + width / 2, y + height / 2);
            return !control.checkVisibility() || !control.contains(hit) || x + width > innerWidth;
        })
        .map((control) => control.outerHTML.slice(0, 80));
"""
OFFERED = "return [...document.querySelectorAll('.action')].map((f) => f.getAttribute('action'))"
TICKS_IN_TAB_ORDER = """
    return [...document.querySelectorAll(".strip a, svg a")].filter((a) => a.tabIndex >= 0).length;
"""


def test_nothing_is_off_screen_or_faint_or_in_the_keyboards_way(sqlite_site, tab, visit):
    fills = scenes.busy, scenes.workflow, scenes.in_trouble, scenes.events
    for path in dict.fromkeys(path for fill in fills for path in fill(sqlite_site)):
        visit(path)
        for look in ((PHONE, "light"), (DESKTOP, "dark")):
            tab.look(*look)
            assert tab.run(OFF_SCREEN) == [], (path, look)
            assert tab.run(FAINT_TEXTS) == [], (path, look)
        assert tab.run(TICKS_IN_TAB_ORDER) == 0
        tab.assert_clean()


def test_every_action_can_be_reached_at_every_width(sqlite_site, tab, visit):
    api, offered = sqlite_site.api, set()
    [workflow] = scenes.workflow(sqlite_site)
    paths = [*scenes.in_trouble(sqlite_site), workflow, "/queues", "/runs", "/runs?state=due"]
    paths += ["/confirm/cancel?state=due", f"/confirm/cancel-family?run_id={workflow[6:]}"]
    api.UpdateQueue(name="sms", paused=True)
    for _ in range(2):
        api.enqueue(queue="keyed", concurrency_key="endpoint-7")
    api.Pause(job_type="export")
    finished = api.enqueue(queue="stepped")
    [run] = api.reserve(queues=["stepped"])
    api.StoreStep(**result(run, name="charge the card"))
    api.report(run)
    paths += ["/keys", f"/runs/{finished}"]
    for path in paths:
        visit(path)
        offered.update(tab.run(OFFERED))
        for width in (PHONE, TABLET, DESKTOP):
            tab.look(width)
            assert tab.run(UNREACHABLE) == [], (path, width)
    assert offered == set(ACTIONS)


def test_long_data_and_errors_can_be_read_to_their_ends(sqlite_site, tab, visit):
    api = sqlite_site.api
    run_id = api.enqueue(data="data " * 5_000 + "last datum")
    api.report(api.reserve()[0], "FAILED_PERMANENTLY", info="error " * 100 + "last word")
    visit("/runs")
    assert "last word" not in tab.text()
    tab.run("document.querySelector('td summary').click()")
    assert "last word" in tab.text()
    visit(f"/runs/{run_id}")
    assert "last word" in tab.text("#tries")
    tab.click("Show all", "#data")
    assert tab.text("#data pre").endswith("last datum")
