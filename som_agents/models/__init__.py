"""Chat models: from a provider, from any OpenAI-compatible server, or in this process."""
