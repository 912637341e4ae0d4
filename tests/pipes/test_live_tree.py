import os

import pytest

from hosepipe import Pipe, reasoner
from hosepipe_providers import OpenAIChat


@pytest.mark.live
async def test_a_tree_with_all_four_children_on_a_real_model():
    model = OpenAIChat(
        os.environ.get("HOSEPIPE_LIVE_MODEL", "local"),
        base_url=os.environ["HOSEPIPE_LIVE_URL"],
        api_key=os.environ.get("HOSEPIPE_LIVE_KEY", "dummy"),
    )
    options = {"max_tokens": 40, "temperature": 0}
    reviewer, reviews = Pipe(model, name="reviewer", **options), []

    async def reject_the_first_draft(answer):
        # A small model's verdict cannot be relied on to take the branch.
        reviews.append(await reviewer.invoke(f"Is this right? {answer}"))
        return len(reviews) == 2

    heard = []
    pipe = Pipe(
        model,
        reasoning=reasoner(model, "chain_of_draft", **options),
        validator=reject_the_first_draft,
        branch=Pipe(model, **options),
        transformation=Pipe(model, system="Repeat the text.", **options),
        **options,
    )
    result = await pipe.set_streaming_callback(heard.append).run("What is the capital of France?")
    said = {
        role: "".join(chunk for chunk in heard if chunk.role == role)
        for role in (chunk.role for chunk in heard)
    }
    assert list(said) == ["reasoning", "model", "validator", "branch", "transformation"]
    assert "Paris" in said["model"]
    assert result.text == said["transformation"]
    assert result.total_usage.input_tokens > result.metadata.usage.input_tokens > 0
