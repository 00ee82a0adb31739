"""Chromium, and a reader of report.html in it who is offline and has a mouse."""

from playwright.sync_api import ViewportSize, expect

from ad2a.report import browser
from ad2a.report.page import write_page
from ad2a.report.summary import summarise
from ad2a.runs.results import Results

FLAGS = [*browser.FLAGS, "--enable-unsafe-swiftshader"]
LAPTOP: ViewportSize = {"width": 1366, "height": 768}


MIDDLE = """async own => {
  const middle = () => {
    const { x, y, width, height } = own.getClientRects()[0];
    return [x + width / 2, y + height / 2];
  };
  if (!own.contains(document.elementFromPoint(...middle()))) own.scrollIntoView({ block: "center" });
  await new Promise(requestAnimationFrame);
  return middle();
}"""


class Reader:
    """A page, with all that it logged as an error or asked of the network."""

    def __init__(self, browser, path, clock=False):
        self.results = Results(path)
        self.page, self.problems = browser.new_page(viewport=LAPTOP, offline=True), []
        self.page.on(
            "console", lambda message: message.type == "error" and self.problems.append(message.text)
        )
        self.page.set_default_timeout(120_000)  # WebGL in software, on a busy machine
        self.page.on("pageerror", lambda error: self.problems.append(error.stack))
        self.page.on(
            "request",
            lambda sent: sent.url.startswith(("file:", "data:", "blob:")) or self.problems.append(sent.url),
        )
        if clock:
            self.page.clock.install()
        self.page.goto(write_page(self.results, summarise(self.results)).as_uri())

    def look(self, name):
        """Scroll through a section or a card until its figures are drawn."""
        waiting = f"#{name}[aria-busy=true], #{name} [aria-busy=true]"
        self.page.wait_for_function(
            "waiting => { const next = document.querySelector(waiting); next?.scrollIntoView(); return !next }",
            arg=waiting,
            polling=40,
        )
        assert not self.problems, self.problems
        return self.page.locator(f"#{name}")

    def pick(self, **choices):
        for name, value in choices.items():
            self.page.locator(f"select[name={name}]").first.select_option(value)

    def point_at(self, target):
        """Move the mouse there. Unlike a locator's own actions, this scrolls only to what is out of sight."""
        target = self.page.locator(target).first if isinstance(target, str) else target
        self.page.mouse.move(*target.evaluate(MIDDLE))

    def click(self, target):
        self.point_at(target)
        self.page.mouse.down()
        self.page.mouse.up()

    def choose(self, home, name, value):
        """Open a picker with the mouse. Its list is the browser's own window, which only keys can reach."""
        picker = self.page.locator(f"#{home} select[name={name}]")
        now, values = picker.evaluate("own => [own.selectedIndex, [...own.options].map(one => one.value)]")
        self.click(picker)
        steps = values.index(value) - now
        for key in [*["ArrowDown" if steps > 0 else "ArrowUp"] * abs(steps), "Enter"]:
            self.page.keyboard.press(key)
        expect(picker).to_have_value(value, timeout=60_000)

    def go_to(self, section):
        self.click(f"nav [data-section={section}]")

    def reset(self, picked=""):
        """As if newly opened, without the time that loading takes."""
        self.page.set_viewport_size(LAPTOP)
        self.page.goto(self.page.url.partition("#")[0] + f"#section=overview&{picked}")

    def traces(self, card):
        return self.look(card).locator(".plot").evaluate("plot => plot.data")

    def trace(self, card, name):
        return next(trace for trace in self.traces(card) if trace.get("name") == name)

    def download(self, card, kind):
        with self.page.expect_download() as started:
            self.look(card).get_by_role("button", name=kind, exact=True).click()
        return started.value.path().read_bytes()
