"""OpenAI and Bedrock providers for Hosepipe. Each imports its SDK when it is first used."""

from .bedrock.providers import BedrockConverse, BedrockInvoke
from .openai.providers import OpenAIChat, OpenAIResponses

__all__ = ["BedrockConverse", "BedrockInvoke", "OpenAIChat", "OpenAIResponses"]
