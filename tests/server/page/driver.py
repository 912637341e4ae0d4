"""Works the page as a user would, over a network that a test can break."""

from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal

from tests.server.wire import Proxy

TARGETS = [
    "tests.server.page.targets:chat",
    *(f"tests.server.targets:{name}" for name in ("counting", "stuck", "echo", "broken")),
    *(f"tests.server.page.targets:{name}" for name in ("numbers", "limited")),
]
ALLOW = ["--allow", "tree,events,requests"]


def counted(total):
    return "".join(f"{number} " for number in range(total))


class ChatPage:
    def __init__(self, page):
        self.page = page
        self.last = page.locator("article.turn").last

    def open(self, site, target="chat"):
        self.page.goto(f"{site.page_url}#target={target}")

    def send(self, prompt):
        self.page.fill("#prompt", prompt)
        self.page.click("#send")

    def ask(self, prompt, status="finished"):
        self.send(prompt)
        return self.answer_when(status)

    def wait_for_text(self, text):
        self.last.locator(".parts", has_text=text).wait_for()

    def wait_for_actor(self, state):
        """Waits until an actor is shown in `state`. Reports on the actors come later than the first text."""
        self.page.locator("tr.actor .state", has_text=state).first.wait_for()

    def answer_when(self, status):
        """Waits until the last turn has `status` and is formatted, and returns its text."""
        self.last.and_(self.page.locator(f"[data-status={status}]:not(:has(span.unparsed))")).wait_for()
        return self.answer

    @property
    def answer(self):
        return "".join(self.last.locator(".markdown").all_text_contents())

    @property
    def prompts(self):
        return self.page.locator(".prompt").all_text_contents()

    @property
    def notice(self):
        return self.last.locator(".notice").text_content()

    @property
    def actor_states(self):
        return set(self.page.locator("tr.actor .state").all_text_contents())


class Network:
    """A proxy between the browser and the server. The page's WebSocket is its latest connection."""

    def __init__(self, proxy, portal):
        self._proxy, self._portal, self._ports = proxy, portal, proxy.ports
        self.url, self.page_url = proxy.url, f"http://127.0.0.1:{proxy.port}/"

    def go_silent(self):
        """Loses all that the open connection carries, and tells neither end."""
        self._proxy.swallow = self._proxy.connections - 1

    def go_down(self):
        self._proxy.ports = []
        self._portal.call(self._proxy.cut)

    def come_back(self, port=None):
        self._proxy.ports = [port] if port else self._ports


class _RefusingProxy(Proxy):
    async def _forward(self, near):
        if self.ports:
            await super()._forward(near)


@contextmanager
def open_network(port):
    with start_blocking_portal("trio") as portal:
        task, proxy = portal.start_task(_RefusingProxy(port).run)
        try:
            yield Network(proxy, portal)
        finally:
            task.cancel()
