"""A discrete-event simulation of vLLM replicas behind the real admission and scaling code.

Start at `replay`. `engine` models vLLM's scheduler, and `scaled` adds the autoscaler.
"""
