"""Training in PyTorch, by the twin of the recipe that the settings describe.

The images stay on the device and are augmented there in batches. Convolutions are channels-last, and nothing waits for
the device between steps.
"""

import torch
from pytorch_csi import CSI
from pytorch_networks import device_peak
from pytorch_short import ShortRecipe
from timing import Workload

from rotax.methods.method import MethodSettings
from rotax.training.phase import Examples


def twin_of(settings: MethodSettings, precision: str = "float32") -> CSI | ShortRecipe:
    return (ShortRecipe if settings.loss.objective == "crops" else CSI)(settings, getattr(torch, precision))


def workload(
    settings: MethodSettings, examples: Examples, device: str, precision: str = "float32", compiled: bool = False
) -> Workload:
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    if device == "cuda":
        torch.set_float32_matmul_precision("high")  # TF32, which rotax forgoes.
    model = twin_of(settings, precision).to(device, memory_format=torch.channels_last)
    optimizer = model.optimizer()
    data = {name: torch.from_numpy(it).to(device) for name, it in examples._asdict().items() if it is not None}
    data |= {name: data[name].movedim(-1, -3).contiguous() for name in ("inputs", "negatives") if name in data}
    views_of, loss_of = (torch.compile(it) if compiled else it for it in (model.views, model))

    def repeat(count: int) -> float:
        for _ in range(count):
            rows = torch.randperm(len(examples.inputs), device=device)[: settings.train.batch_size]
            loss = loss_of(views_of({name: column[rows] for name, column in data.items()}))
            # The warm-up's first rate, which rotax has hardly left when the benchmark ends.
            optimizer.step(list(torch.autograd.grad(loss, optimizer.weights)), 0.1 * settings.train.learning_rate)
        return loss.item()

    return Workload(repeat, device_peak)
