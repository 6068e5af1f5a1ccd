"""The memory that a run will need, estimated from shapes before any stage trains."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from rotax import capacity
from rotax.methods import pnda, supervised
from rotax.methods.registry import build_method
from rotax.networks.encoders import ENCODERS, build_encoder
from rotax.networks.settings import NetworkSettings
from rotax.plan import Estimation, Plan
from rotax.scoring.blocks import RESULT_BYTES_PER_BLOCK
from rotax.scoring.extraction import Extractor, feature_bytes, feature_shapes
from rotax.training.activations import shapes_of
from rotax.training.devices import device_count_for
from rotax.training.loop import batch_size_for
from rotax.training.phase import Phase
from rotax.transforms.sets import SETS
from rotax.two_sides import stage_one, stage_two
from rotax.two_sides.encoders import view_extractor

PROCESS_BYTES = 10**9  # Python, JAX and the compiler.


class Need(NamedTuple):
    work: str
    device: int  # Bytes on each device, rematerialising if that takes fewer.
    host: int  # Bytes on the host, besides the images and the process itself.
    remedy: str
    device_unrematerialised: int = 0


def _input_side(network: NetworkSettings, side: int) -> int:
    return network.image_size if ENCODERS[network.name].pretrained else side


def _of_phase(plan: Plan, phase: Phase, network: NetworkSettings, count: int, side: int, prefix: str) -> Need:
    batch_size, precision = batch_size_for(phase.train, count), plan.system.precision
    devices = max(device_count_for(batch_size, plan.system), 1)
    shapes, images = shapes_of(phase, (side, side, 3), np.dtype(np.uint8)), count * side * side * 3
    plain = shapes.step_bytes(batch_size, devices, precision)
    least = min(plain, shapes.step_bytes(batch_size, devices, precision, ENCODERS[network.name].rematerialises))
    remedy = f"Lower {prefix}train.batch_size from {batch_size}, or the image size, or use more devices."
    return Need(f"A step of {phase.name}", least + images, 0, remedy, plain + images)


def _of_estimation(plan: Plan, estimation: Estimation, count: int, side: int) -> Iterator[Need]:
    learning = estimation.stage_one
    phases: tuple[Phase, ...] = ()
    if estimation.source == "pnda":
        phases = pnda.sampler(learning).phases
    elif estimation.pretraining == "simclr":
        phases = (stage_one.self_supervised_phase(learning),)
    elif estimation.pretraining == "supervised":
        phases = (supervised.classifier(learning, 2),)
    yield from (_of_phase(plan, phase, learning.network, count, side, "stage1.") for phase in phases)
    if estimation.source == "estimator":
        one_view = dataclasses.replace(estimation.stage_two, views=0)
        extractor = view_extractor(build_encoder(learning.network), one_view, learning.augment)
        width = feature_shapes(extractor, _input_side(learning.network, side))["features"].shape[-1]
        rows = count * len(SETS[estimation.stage_two.transformations])
        table = stage_two.table_bytes(rows, stage_two.views_that_fit(estimation.stage_two.views, rows, width), width)
        remedy = "Lower stage2.views or data.max_train."
        yield Need("Stage II's table", table, table + 2 * RESULT_BYTES_PER_BLOCK, remedy)


def _of_scorer(plan: Plan, extractor: Extractor, count: int, side: int) -> Need:
    fitted = min(plan.method.score.max_fit or count, count)
    features = fitted * feature_bytes(extractor, _input_side(plan.method.network, side))
    # The features are held beside what the scorer makes of them.
    host = 2 * features + RESULT_BYTES_PER_BLOCK
    return Need("Fitting the score", features, host, "Lower score.max_fit or the image size.")


def needs(plan: Plan, count: int, side: int) -> list[Need]:
    """Of each stage in turn, for `count` normal images of that side."""
    if plan.patches.size:
        count, side = plan.patches.count, plan.patches.size
    found: list[Need] = []
    if plan.estimation and plan.estimation.source != "truth":
        found += _of_estimation(plan, plan.estimation, count, side)
    if plan.task != "transformations":
        method = build_method(plan.method)
        found += (_of_phase(plan, phase, plan.method.network, count, side, "") for phase in method.phases)
        if plan.task == "one_class" and method.scorer.fit:
            found.append(_of_scorer(plan, method.extractor, count, side))
    return found


def check_memory(plan: Plan, count: int, side: int, image_bytes: int) -> None:
    """Refuses a run that cannot fit, given the bytes of all the images that the host holds."""
    device_limit = capacity.device_bytes()
    for need in needs(plan, count, side):
        on_host = need.host if device_limit else max(need.host, need.device)
        on_host += image_bytes + PROCESS_BYTES
        capacity.check_fits(need.work, on_host, capacity.host_bytes(), "this machine", need.remedy)
        if device_limit:
            place = f"each {jax.local_devices()[0].device_kind}"
            more = " XLA_PYTHON_CLIENT_MEM_FRACTION=0.95 lets JAX use more of a GPU." * (jax.default_backend() == "gpu")
            capacity.check_fits(need.work, need.device, device_limit, place, need.remedy + more)
