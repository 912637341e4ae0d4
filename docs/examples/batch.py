"""Extract a typed record from each of 5,000 invoices, and write them as JSON lines."""

import argparse
import json
import logging
import re
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Literal

import trio
from rich.console import Console
from rich.progress import Progress

from hosepipe import Budget, BudgetExceeded, Fallback, Limited, Pipe, ProviderError, Reject, ValidationFailed
from hosepipe.testing import Scripted
from hosepipe_providers import OpenAIChat

WORKERS = 20


@dataclass
class Invoice:
    number: str
    total: int
    currency: Literal["EUR", "USD"]


def grounded(document, invoice):
    """Accept only values that stand in the document."""
    words = re.findall(r"[\w-]+", document)
    invented = [name for name, value in asdict(invoice).items() if str(value) not in words]
    return not invented or Reject(f"not in the document: {', '.join(invented)}")


def extractor(first, second, rpm, budget):
    model = Limited(Fallback(first, second), rpm=rpm, budget=budget)
    return Pipe(
        model,
        system="Extract the invoice as JSON.",
        output=Invoice,
        max_tokens=100,
        validator=grounded,
        branch=Pipe(model, output=Invoice, max_tokens=100),
    )


async def extract_all(pipe, documents, output):
    """Write a line for each document that was tried, and count the outcomes."""
    counts = Counter(extracted=0, failed=0)
    waiting = iter(documents.items())

    async def work():
        for name, text in waiting:
            try:
                line = {"invoice": asdict(await pipe.invoke(text))}
            except (ValidationFailed, ProviderError) as error:
                line = {"error": str(error)}
            except BudgetExceeded:
                return  # The other workers finish the calls that are already paid for.
            print(json.dumps({"document": name, **line}), file=output)
            counts["failed" if "error" in line else "extracted"] += 1
            progress.advance(bar)

    with Progress(console=Console(stderr=True)) as progress:
        bar = progress.add_task("Extracting", total=len(documents))
        async with trio.open_nursery() as nursery:
            for _ in range(WORKERS):
                nursery.start_soon(work)
    return {**counts, "left": len(documents) - counts.total()}


def sample_documents(count):
    return {n: f"Invoice A-{n}. Please pay {n * 7} {'EUR' if n % 2 else 'USD'}." for n in range(1, count + 1)}


def careful(request):
    number, total, currency = re.search(
        r"(A-\d+)\. Please pay (\d+) (\w+)", request.messages[0].text
    ).groups()
    return [json.dumps({"number": number, "total": int(total), "currency": currency})]


def flaky(request):
    """Is overloaded for one invoice in a hundred, and misreads another at the first attempt."""
    prompt = request.messages[0].text
    if "00. Please" in prompt:
        return [ProviderError("overloaded", status=503)]
    if "13. Please" in prompt and "rejected" not in prompt:
        return ['{"number": "B-1", "total": 1, "currency": "EUR"}']
    return careful(request)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", help="the file to create")
    parser.add_argument("--models", nargs=2, metavar=("FIRST", "FALLBACK"), help="two OpenAI models")
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--rpm", type=int, default=6000, help="model calls a minute")
    parser.add_argument("--budget", type=int, default=1_000_000, help="tokens")
    options = parser.parse_args()
    logging.getLogger("hosepipe").setLevel(logging.ERROR)  # Each fallback is a warning.
    first, second = map(OpenAIChat, options.models) if options.models else map(Scripted, [flaky, careful])
    budget = Budget(options.budget)
    async with first, second:
        with open(options.output, "x", encoding="utf-8", buffering=1) as output:
            pipe = extractor(first, second, options.rpm, budget)
            counts = await extract_all(pipe, sample_documents(options.count), output)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()) + f"; {budget.spent} tokens")
    return 1 if counts["failed"] or counts["left"] else 0


if __name__ == "__main__":
    raise SystemExit(trio.run(main))
