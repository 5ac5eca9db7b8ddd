"""Tells the CUDA errors after which a process can never use its GPU again."""

import traceback

# CUDA's own words, which torch, ONNX Runtime and Triton all pass on. Of each, `driver_types.h` says
# that the process must be started again, or the memory is corrupt.
_FATAL = (
    "uncorrectable ECC error encountered",  # 214
    "uncorrectable NVLink error detected",  # 220
    "an illegal memory access was encountered",  # 700
    "the launch timed out and was terminated",  # 702
    "device-side assert triggered",  # 710
    "hardware stack error",  # 714
    "an illegal instruction was encountered",  # 715
    "misaligned address",  # 716
    "operation not supported on global/shared address space",  # 717
    "invalid program counter",  # 718
    "unspecified launch failure",  # 719
)


def fatal_cuda_error(error: BaseException) -> str | None:
    """CUDA's words for what killed the context, if the error or a cause of it has them."""
    text = "".join(traceback.format_exception(error, limit=0))
    return next((words for words in _FATAL if words in text), None)
