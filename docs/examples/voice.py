"""A voice loop. Type a line to talk, and another while the answer is spoken to interrupt it.

The keyboard stands in for a microphone, and printed sentences for a loudspeaker.
"""

import argparse
import sys
from dataclasses import dataclass

import trio

from hosepipe import Pipe, Pipeline, node, sentences
from hosepipe.testing import Scripted
from hosepipe_providers import OpenAIChat

SCRIPT = "Sunlight holds every colour. Air scatters the blue the most. So blue comes from all over the sky."


@dataclass
class Clip:
    text: str
    seconds: float  # A real clip holds audio.


async def synthesise(lines):
    async for line in lines:
        await trio.sleep(0.2)  # Call your text-to-speech service here.
        yield Clip(line, seconds=len(line) / 15)


async def play(clip):
    print(f"assistant: {clip.text.strip()!r}", flush=True)
    await trio.sleep(clip.seconds)


async def speak(voice, history, interruption):
    """Answer aloud until `interruption` is cancelled. Return the history as the listener heard it."""
    heard = 0
    with interruption:
        async with voice.stream(history) as clips:
            async for clip in clips:
                await play(clip)
                heard += len(clip.text)
    # The model runs ahead of the loudspeaker, and must not remember saying what nobody heard.
    return clips.snapshot().cut(heard).messages


async def converse(model, utterances):
    """Answer each utterance, breaking off when the next one comes. Return the history."""
    pipe = Pipe(model, system="You are a voice assistant. Answer in short sentences.", max_tokens=200)
    voice = Pipeline(pipe, sentences(flush_after=1), node(transform=synthesise, capacity=1))
    history = ()

    async def answer(utterance, interruption):
        nonlocal history
        history = await speak(voice, [*history, utterance], interruption)

    utterance = await anext(utterances, None)
    while utterance is not None:
        interruption = trio.CancelScope()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(answer, utterance, interruption)
            utterance = await anext(utterances, None)
            if utterance is not None:
                interruption.cancel()
    return history


async def keyboard():
    while line := await trio.to_thread.run_sync(sys.stdin.readline, abandon_on_cancel=True):
        if line.strip():
            yield line.strip()


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="an OpenAI model, in place of the scripted one")
    options = parser.parse_args()
    async with OpenAIChat(options.model) if options.model else Scripted(SCRIPT, delay=0.05) as model:
        print("Say something. Ctrl-D ends the conversation.")
        history = await converse(model, keyboard())
    print("The model remembers:")
    for message in history:
        print(f"  {message.role}: {message.text!r}")


if __name__ == "__main__":
    trio.run(main)
