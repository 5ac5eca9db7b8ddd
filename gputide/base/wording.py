"""Small helpers for messages."""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def processors(gpus: int) -> str:
    """What a job runs on."""
    return count(gpus, "GPU") if gpus else "the CPU"
