"""OpenAI and Bedrock providers for Hosepipe."""
