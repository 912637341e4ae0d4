"""What the tests serve from other processes."""

import trio

from hosepipe import Pipe
from hosepipe.testing import Scripted


async def counting(prompt):
    """Counts to the number in the prompt, a hundred a second."""
    for number in range(int(prompt)):
        yield f"{number} "
        await trio.sleep(0.01)


async def stuck(_):
    yield "one"
    yield "two"
    await trio.sleep_forever()


echo = Pipe(Scripted(lambda request: request.messages[-1].text), "<img src=x onerror=alert(1)>")
broken = Pipe(Scripted(["So far ", ValueError("secret")]))
