"""Chat Completions and Responses, for OpenAI and compatible servers."""
