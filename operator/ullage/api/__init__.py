"""The LLMDeployment resource and the records that the other layers exchange."""
