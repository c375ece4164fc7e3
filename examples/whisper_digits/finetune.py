"""Trains whisper.config, or carries on with it, and saves the result as a model for `transformers`."""

import argparse
import sys
from pathlib import Path

from short_whisper import load_processor

import returnn_core


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the folder for the fine-tuned model")
    output = parser.parse_args().output
    result = returnn_core.run(Path(__file__).with_name("whisper.config"))
    result.model.save_pretrained(output)
    load_processor().save_pretrained(output)


if __name__ == "__main__":
    try:
        main()
    except returnn_core.UserError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:  # The training has saved, and has said so.
        sys.exit(130)
