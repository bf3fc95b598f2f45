"""`dhpv push`: upload a run's models to the Hugging Face Hub."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run folder, or any checkpoint's folder")
    parser.add_argument("--hub_model_id", required=True, metavar="ORG/NAME", help="the repository to upload to")
    parser.add_argument("--hub_public", action="store_true", help="make a new repository public instead of private")


def run(arguments: Namespace) -> int:
    from dhpv.train.hub.publishing import push_run

    logging.getLogger(push_run.__module__).setLevel(logging.INFO)  # to name each upload
    return 0 if push_run(arguments.folder, arguments.hub_model_id, arguments.hub_public) else 1
