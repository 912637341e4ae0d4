"""The two Bedrock providers."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from hosepipe import ConfigurationError
from hosepipe.models import Request

from ..base import HttpProvider
from ..bodies import Json, merged, present
from ..decoding import Decoder
from . import invoke, invoke_request
from .converse import ConverseDecoder
from .converse_request import converse_parameters

if TYPE_CHECKING:
    import httpx2

    from .client import Client

_FAMILIES: Mapping[str, tuple[Callable[[str, Request], Json], Callable[[int], Decoder]]] = {
    r"anthropic\.claude": (invoke_request.anthropic_body, invoke.AnthropicDecoder),
    r"amazon\.nova-(\d+-)?(micro|lite|pro|premier)": (invoke_request.nova_body, invoke.NovaDecoder),
    r"meta\.llama": (invoke_request.llama_body, invoke.LlamaDecoder),
    r"amazon\.titan-(text|tg1)": (invoke_request.titan_body, invoke.TitanDecoder),
}


class _Bedrock(HttpProvider["Client"]):
    vendor = "aws.bedrock"
    _operation: ClassVar[str]

    def __init__(
        self,
        model: str,
        region: str | None = None,
        endpoint_url: str | None = None,
        *,
        profile: str | None = None,
        session: Any = None,
        guardrail: Mapping[str, str] | None = None,
        model_fields: Mapping[str, Any] | None = None,
        extra_parameters: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(model)
        self._check_model()
        if session is not None and profile:
            raise ConfigurationError("give either a session or a profile: a session has its own")
        if guardrail is not None and not {"guardrailIdentifier", "guardrailVersion"} <= set(guardrail):
            raise ConfigurationError("guardrail is a dict with guardrailIdentifier and guardrailVersion")
        self._client_options = (region, endpoint_url, profile, session)
        self._guardrail = dict(guardrail or {})
        self._model_fields = dict(model_fields or {})
        self._extra_parameters = dict(extra_parameters or {})

    def _check_model(self) -> None:
        """Refuse a model that this API cannot serve."""

    @abstractmethod
    def _parameters(self, request: Request) -> Json: ...

    def _make_client(self) -> Client:
        from .client import Client

        return Client(self._pools, *self._client_options)

    async def _send(self, client: Client, request: Request) -> httpx2.Response:
        parameters = merged({"modelId": self.model, **self._parameters(request)}, self._extra_parameters)
        try:
            return await client.send(self._operation, parameters)
        except ConfigurationError:
            # A boto3 client that found no credentials never looks again.
            self._client.forget()
            raise


class BedrockConverse(_Bedrock):
    """ConverseStream, which serves every chat model on Bedrock.

    Credentials and the region come from the standard AWS chain, a `profile` or your own boto3 `session`.
    `guardrail` is Bedrock's `guardrailConfig`, `model_fields` its `additionalModelRequestFields`, and
    `extra_parameters` is merged into the parameters of every call.
    """

    _operation = "converse_stream"

    def decoder(self, max_frame_bytes: int) -> Decoder:
        return ConverseDecoder(max_frame_bytes)

    def _parameters(self, request: Request) -> Json:
        options = present(guardrailConfig=self._guardrail, additionalModelRequestFields=self._model_fields)
        return converse_parameters(request) | options


class BedrockInvoke(_Bedrock):
    """InvokeModelWithResponseStream, for Claude, Nova, Llama and Titan Text.

    It takes the same options as `BedrockConverse`. `model_fields` is merged into the model's own body.
    """

    _operation = "invoke_model_with_response_stream"

    def _check_model(self) -> None:
        family = next((family for name, family in _FAMILIES.items() if re.search(name, self.model)), None)
        if family is None:
            raise ConfigurationError(
                f"BedrockInvoke knows Claude, Nova, Llama and Titan; use BedrockConverse for {self.model!r}"
            )
        self._body, self._decoder = family

    def decoder(self, max_frame_bytes: int) -> Decoder:
        return self._decoder(max_frame_bytes)

    def _parameters(self, request: Request) -> Json:
        body, guardrail = self._body(self.model, request), dict(self._guardrail)
        if "trace" in guardrail:
            guardrail["trace"] = guardrail["trace"].upper()
        if mode := guardrail.pop("streamProcessingMode", None):
            mode = "ASYNCHRONOUS" if mode == "async" else "SYNCHRONOUS"
            body["amazon-bedrock-guardrailConfig"] = {"streamProcessingMode": mode}
        encoded = invoke_request.encode(merged(body, self._model_fields))
        return {"body": encoded, "contentType": "application/json", **guardrail}
