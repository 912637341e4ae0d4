"""The conditions that the gateways are measured under."""

from dataclasses import dataclass

#: How many chunks a second the model sends on each stream.
RATE = 50
#: A gateway carries its streams if 99% of their chunks are delayed by no more than this.
MAX_DELAY_MS = 100


@dataclass(frozen=True)
class Case:
    """One set of conditions.

    Attributes:
        title: Its name in the table.
        model_tls: Whether the gateway reaches the model over TLS.
        client_tls: Whether the clients reach the gateway over TLS.
        redact: Whether the gateway must hide email addresses and card numbers.
        redis: Whether the gateway keeps its runs in Redis, which shares the machine.
        answer_chunks: The length of an answer, after which its client asks again. With None, it never ends.
        least_share: The share of `RATE` chunks a second that must arrive for each stream.
        may_refuse: Whether the gateway may refuse streams. A refused client asks again after about a second.
    """

    title: str
    model_tls: bool = False
    client_tls: bool = False
    redact: bool = False
    redis: bool = False
    answer_chunks: int | None = None
    least_share: float = 0.97
    may_refuse: bool = False

    @property
    def is_for_peers(self):
        """The peers can neither redact a stream nor keep it for resuming."""
        return not (self.redact or self.redis)


CASES = {
    "plain": Case("Long answers"),
    "tls-model": Case("TLS to the model", model_tls=True),
    "tls": Case("TLS to the model and the clients", model_tls=True, client_tls=True),
    "redact": Case("Redaction", redact=True),
    "redis": Case("Runs kept in Redis", redis=True),
    # The lower share leaves about 100 ms between the end of one answer and the start of the next.
    "short": Case("Answers of one second", answer_chunks=RATE, least_share=0.9),
}
