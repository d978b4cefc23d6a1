"""Downloads the models that the tests use, so that a missing network fails before any test runs."""

import sys

from huggingface_hub import snapshot_download

MODELS = ("distilbert/distilgpt2", "google-t5/t5-small", "openai/whisper-tiny")

if __name__ == "__main__":
    for name in MODELS:
        try:
            snapshot_download(
                name, allow_patterns=["model.safetensors", "*.json", "*.txt", "*.model"], ignore_patterns="*/*"
            )
        except OSError as error:
            sys.exit(f"{name}: {error}")
