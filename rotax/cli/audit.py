"""Find the turned images in a folder, and which rotations and flips are safe as augmentation.

  rotax audit photos/ --out audit/

It writes audit.csv and report.html, and never changes the pictures.
"""

import argparse

from rotax.cli.options import add_encoder_options, check_outputs, existing, path, start_jax
from rotax.system.files import check_writable, write_csv

HEADER = ["path", "status", "verdict", "fix_degrees", "p_0", "p_90", "p_180", "p_270", "likeliest_degrees"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=existing, metavar="FOLDER", help="the images to audit; subfolders are read too")
    parser.add_argument("--out", required=True, type=path, metavar="DIR", help="the folder to write to")
    parser.add_argument("--reference", type=existing, metavar="FOLDER", help="upright images (default: the majority)")
    add_encoder_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from rotax.auditing.straightening import ORIGIN_FILE, write_origin
    from rotax.images.sources import ImageSource

    source = ImageSource.of(arguments.folder)
    reference = ImageSource.of(arguments.reference) if arguments.reference else None
    check_writable(arguments.out, folder=True)
    outputs = [arguments.out / name for name in ("audit.csv", "report.html", ORIGIN_FILE)]
    check_outputs(outputs, inputs=[arguments.weights])
    start_jax()
    from rotax.auditing.audit import audit
    from rotax.report.audit_page import headline, write_page

    encoder = arguments.encoder or "dinov2-small"
    options = {name: getattr(arguments, name) for name in ("image_size", "weights", "seed")}
    found = audit(source, reference, encoder=encoder, **options)
    turns = zip(found.fix_degrees, *found.probabilities.T, found.likeliest_degrees, strict=True)
    images = zip(found.paths, found.status, found.verdicts, turns, strict=True)
    rows = ([name, status, verdict, *(its if verdict else [None] * len(its))] for name, status, verdict, its in images)
    write_csv(arguments.out / "audit.csv", HEADER, rows)
    write_origin(arguments.out, arguments.folder)
    facts = {"Folder": arguments.folder, "Reference": arguments.reference or "its majority", "Encoder": encoder}
    write_page(arguments.out / "report.html", source, found, facts)
    print(headline(found), *found.advice, sep="\n")
