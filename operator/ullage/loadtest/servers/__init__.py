"""The two kinds of server under test, a URL and an LLMDeployment, and how each is scraped."""
