"""The messages that name a failure, over vLLM's and PyTorch's versions and their libraries."""

from ullage.diagnosis.faults import Fault
from ullage.diagnosis.patterns import patterns

_GPU_MEMORY = [
    *patterns(
        Fault.TOO_LITTLE_FREE,
        "memory",
        r"(?:Free memory on device|Available memory on node) "
        r"(?:[a-z]{0,5}:?(?P<device>[0-9]{1,3}) )?"
        r"\((?P<free><n>)/(?P<total><n>) GiB\) on startup is less than"
        r"(?: desired [GC]PU memory utilization(?: \(<n>, (?P<requested><n>) GiB\))?)?",
        r"is less than desired GPU memory utilization",
    ),
    *patterns(
        Fault.NO_CACHE,
        "memory",
        "No available memory for the cache blocks",
        "Cannot auto-fit max_model_len",
        r"on kv cache allocation is less than requested memory",
        "leaving none for the KV cache",
        "exceed the desired GPU memory utilization",
    ),
    *patterns(
        Fault.CONTEXT_TOO_LONG,
        "to serve at",
        r"To serve at least one request(?: with the models?'s max seq len \(<n>\))?",
    ),
    *patterns(Fault.CONTEXT_TOO_LONG, "memory", "larger than the available KV cache memory"),
    *patterns(
        Fault.CONTEXT_TOO_LONG,
        "can be stored",
        r"(?:max seq len \(<n>\) is larger than the maximum number of tokens that )?"
        r"can be stored in KV cache(?: \((?P<longest><n>)\))?",
    ),
    *patterns(
        Fault.TOO_FEW_STATES,
        "blocks",
        r"(?:max_num_seqs \(<n>\) )?exceeds available Mamba cache blocks(?: \((?P<states><n>)\))?",
    ),
    *patterns(Fault.PROFILE_DISTURBED, "memory", "Error in memory profiling"),
    *patterns(
        Fault.GPU_OOM,
        "memory",
        r"(?:CUDA|HIP|XPU|NPU|MPS backend) out of memory"
        r"(?: occurred when warming up (?:sampler with (?P<sequences><n>) dummy requests|pooler))?",
        r"(?:CUDA|HIP|Cuda|cuda) (?:[Ee]rror|failure|driver error|runtime error)"
        r"[ :'(0-9)]{1,8}out of memory",
        r"Triton Error \[(?:CUDA|HIP)\]: {1,2}(?:Code: 2, Mess{1,2}age: )?out of memory",
        r"(?:cuda|hip)Error(?:MemoryAllocation|OutOfMemory)|CUDA_ERROR_OUT_OF_MEMORY",
        r"OUT_OF_DEVICE_MEMORY|(?:torch|cuda)\.OutOfMemoryError",
        r"Failed to load model - not enough GPU memory",
        r"may be caused by insufficient memory to allocate",
        r"'out of memory'|(?<=Error: )out of memory",
    ),
    *patterns(
        Fault.GPU_OOM,
        "failed",
        r"(?:CU|HIP)(?:BLAS|DNN|SOLVER|SPARSE)_STATUS_ALLOC_FAILED",
        r"Failed to CUDA [cm]alloc",
        # On a MIG slice PyTorch may not list the GPU's processes, and so fails to word its OOM.
        r"NVML_SUCCESS == r INTERNAL ASSERT FAILED(?=.{0,200}CUDACachingAllocator)",
    ),
]

_HOST_MEMORY = [
    *patterns(
        Fault.HOST_OOM,
        "kill",
        r"(?<![\"'])OOMKilled(?![\"']?: ?false)|(?<=: \")OOMKilled|OOMKilled\": ?true",
        r"[Oo]ut of memory: Kill(?:ed)? process|invoked oom-killer|oom[-_]kill(?::| event)",
    ),
    *patterns(
        Fault.HOST_OOM,
        "memory",
        r"node (?:was )?running low on memory|killed due to memory pressure",
        r"exceeds the memory usage threshold",
        r"low on resource: memory|ray\.exceptions\.OutOfMemoryError|OUT_OF_HOST_MEMORY",
        r"DefaultCPUAllocator: (?:can't allocate|not enough) memory|Cannot allocate memory",
        r"(?<![A-Za-z])(?:_Array)?MemoryError\b",
    ),
    *patterns(Fault.HOST_OOM, "bad_alloc", "std::bad_alloc"),
    *patterns(
        Fault.KILLED,
        "kill",
        r"(?:^|(?<=[\])|0-9Z] )|(?<= F )|(?<=[\]]))Killed(?=\s{0,4}$|\s{2}|: 9)",
        r"(?:Signal 9|died with <Signals\.SIGKILL: 9>|killed by signal: Killed)",
        r"(?:with|by) signal SIGKILL|signal: killed",
    ),
    *patterns(
        Fault.KILLED, "exit", r"[Ee]xit(?:ed with)?[ _]?[Cc]ode {0,4}[:=]? {0,8}(?:-9|137)\b"
    ),
]

_OTHER = [
    *patterns(
        Fault.SHARED_MEMORY,
        "/dev/shm",
        "Insufficient space in /dev/shm",
        r"Error while (?:creating|attaching to) shared memory segment",
        r"failed to extend /dev/shm",
    ),
    *patterns(Fault.SHARED_MEMORY, "memory", "insufficient shared memory", "out of shared memory"),
    *patterns(Fault.SHARED_MEMORY, "error", r"\bBus error"),
    *patterns(
        Fault.MODEL_ACCESS,
        "error",
        r"GatedRepoError|(?:Repository|Revision)NotFoundError|40[13] Client Error",
        "trying to access a gated repo",
    ),
    *patterns(Fault.MODEL_ACCESS, "gated repo", "Cannot access gated repo"),
    *patterns(
        Fault.PARALLEL_SIZE,
        "divisible",
        r"(?:attention heads \(<n>\) )?must be divisible by tensor parallel size(?: \(<n>\))?",
        r"is not divisible by <n>",
    ),
    *patterns(
        Fault.PARALLEL_SIZE,
        "error",
        r"number of required GPUs exceeds|is larger than the number of available GPUs",
        "invalid device ordinal",
    ),
    *patterns(
        Fault.MODEL_LENGTH,
        "the derived",
        r"(?:max_model_len \(<n>\) is )?greater than the derived max_model_len",
    ),
    *patterns(
        Fault.PRECISION,
        "supported",
        "Bfloat16 is only supported on GPUs with compute capability",
        "is not supported for the current GPU",
        r"not supported (?:for quantization method|in this architecture)",
    ),
    *patterns(Fault.PRECISION, "error", "only supports Ampere GPUs or newer"),
    *patterns(
        Fault.OLD_DRIVER,
        "driver",
        r"driver on your system is too old|CUDA driver version is insufficient",
    ),
    *patterns(Fault.OLD_DRIVER, "error", r"requirement error: unsatisfied condition: cuda>=<n>"),
    *patterns(
        Fault.DRIVER,
        "driver",
        r"unsupported display driver / cuda driver combination|Found no NVIDIA driver",
        r"Driver/library version mismatch|CUDA driver initialization failed",
    ),
    *patterns(
        Fault.DRIVER,
        "error",
        r"No (?:CUDA|HIP) GPUs are available|Failed to infer device type|CUDA unknown error",
        r"no kernel image is available|compiled with an unsupported toolchain",
        r"libcuda\.so\.1: cannot open|forward compatibility was attempted|NVMLError_[A-Za-z]{1,30}",
        r"uncorrectable (?:ECC|NVLink) error|busy or unavailable|system not yet initialized",
        r"nvidia-container-cli: (?:requirement|initialization|device) error",
        r"Failed to initialize NVML: Unknown Error",
    ),
    *patterns(Fault.SERVICE_LINK, "tcp://", r"with base 10: 'tcp://", "appears to be a URI"),
    *patterns(
        Fault.ARGUMENTS,
        "error",
        r"error: (?:unrecognized arguments|argument --?[a-z-]{1,40}|the following arguments)",
    ),
    *patterns(
        Fault.ARCHITECTURE,
        "error",
        r"are not supported for now|does not recognize this architecture|trust_remote_code=True",
    ),
    *patterns(Fault.DISK, "error", "No space left on device", "Disk quota exceeded"),
    *patterns(
        Fault.KERNEL,
        "error",
        r"an illegal (?:memory access|instruction) was encountered|device-side assert triggered",
        r"misaligned address|out of resource: shared memory|unspecified launch failure",
        r"operation (?:not permitted when stream is capturing|failed due to a previous error)",
    ),
    *patterns(
        Fault.MODEL_FILES,
        "error",
        r"LocalEntryNotFoundError|We couldn't connect to|HFValidationError|SafetensorError",
        r"host='huggingface\.co', port=443\): (?:Max retries exceeded|Read timed out)",
        r"Error\(s\) in loading state_dict",
        r"Cannot find any model weights|Invalid repository ID or local directory",
    ),
    *patterns(
        Fault.NETWORK,
        "error",
        r"ncclSystemError|ncclInvalidUsage|NCCL error: (?:unhandled system error|invalid usage)",
        r"[Aa]ddress already in use",
    ),
    *patterns(Fault.ALL_REDUCE, "error", r"custom_all_reduce\.cuh:[0-9]{1,5} 'invalid argument'"),
    *patterns(
        Fault.KERNELS_FOLDER, "error", r"Permission denied(?=: '\S{1,200}/flashinfer_cubin/)"
    ),
    *patterns(
        Fault.FILE_ACCESS, "error", r"\[Errno (?:13\] Permission denied|30\] Read-only file system)"
    ),
]

FAULTS = [*_GPU_MEMORY, *_HOST_MEMORY, *_OTHER]

# Figures that a report often wraps onto the lines after a message's first.
DETAILS = [
    *patterns(
        Fault.PROFILE_DISTURBED,
        "memory",
        "Initial free memory (?P<before><n>)",
        "current free memory (?P<after><n>)",
    ),
    *patterns(
        Fault.CONTEXT_TOO_LONG, "is needed", r"(?<![0-9.])(?P<requested><n>) GiB KV cache is needed"
    ),
    *patterns(
        Fault.CONTEXT_TOO_LONG, "memory", r"available KV cache memory \((?P<cache><n>) GiB\)"
    ),
    *patterns(
        Fault.CONTEXT_TOO_LONG,
        "model length is",
        r"estimated maximum model length is (?P<longest>[0-9]{1,12})",
    ),
]
