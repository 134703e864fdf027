"""What the gateway costs on loopback, beside a bare proxy and vllm-router."""
