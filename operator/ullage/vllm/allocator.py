"""The environment variables that set up PyTorch's memory allocator."""

CUDA_VARIABLE = "PYTORCH_CUDA_ALLOC_CONF"
"""This one name serves vLLM 0.10 to 0.35 (PyTorch 2.7 to 2.14), on ROCm too.

PyTorch 2.9 asks for PYTORCH_ALLOC_CONF and then ignores expandable_segments under it
(pytorch/pytorch#183387). Later ones read both, but vLLM's own checks for settings that
clash with expandable segments see only the CUDA name.
"""
VARIABLES = (CUDA_VARIABLE, "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
