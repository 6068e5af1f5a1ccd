"""CSI's published step in PyTorch, which shares no arithmetic with rotax."""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from pytorch_networks import ResNet, head
from torch import Tensor, nn

from rotax.methods.method import MethodSettings
from rotax.training.settings import Optimisation

Rows = dict[str, Tensor]

CROP_ATTEMPTS = 10


def _uniform(low: float, high: float, *shape: int, like: Tensor) -> Tensor:
    return low + (high - low) * torch.rand(shape, device=like.device)


def _coins(probability: float, images: Tensor) -> Tensor:
    return torch.rand((len(images), 1, 1, 1), device=images.device) < probability


def change_contrast(images: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(images.mean((2, 3), keepdim=True), images, factor).clamp_(0, 1)


def change_hsv(images: Tensor, hue_turn: Tensor, saturation_factor: Tensor, value_factor: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    value = images.amax(1, keepdim=True)
    saturation = (value - images.amin(1, keepdim=True)) / value.clamp_min(1e-8)
    hue = torch.atan2(math.sqrt(3) * (green - blue), 2 * red - green - blue) / math.tau + hue_turn
    saturation, value = (saturation * saturation_factor).clamp_(0, 1), (value * value_factor).clamp_(0, 1)
    sector = (torch.arange(5, 0, -2, device=images.device).view(1, 3, 1, 1) + 6 * hue) % 6
    return value - value * saturation * torch.minimum(sector, 4 - sector).clamp_(0, 1)


def _jitter(images: Tensor, strength: float) -> Tensor:
    """Contrast, then HSV. CSI draws their order for each batch, which costs the same and would compile twice."""
    contrast, saturation, value, hue = _uniform(-strength, strength, 4, len(images), 1, 1, 1, like=images)
    return change_hsv(change_contrast(images, 1 + contrast), hue / 4 * 255 / 360, 1 + saturation, 1 + value)


def crop(images: Tensor, size: Tensor, offset: Tensor) -> Tensor:
    """Stretches windows over the whole image. `size` and `offset` are [N, 2] pixels, in the order x, y."""
    side = images.shape[2]
    affine = torch.cat([torch.diag_embed(size / side), (2 * offset / side)[:, :, None]], dim=2)
    grid = F.affine_grid(affine, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def random_crop(images: Tensor, areas: tuple[float, float]) -> Tensor:
    count, side = len(images), images.shape[2]
    area = _uniform(*areas, count, CROP_ATTEMPTS, like=images)
    ratio = _uniform(math.log(3 / 4), math.log(4 / 3), count, CROP_ATTEMPTS, like=images).exp()
    sizes = (side * torch.stack([area * ratio, area / ratio], dim=2).sqrt()).round()
    found, first = (sizes <= side).all(2).max(1)
    size = torch.where(found[:, None], sizes.take_along_dim(first[:, None, None], dim=1)[:, 0], side)
    slack = side - size
    return crop(images, size, ((torch.rand_like(size) * (2 * slack + 1)).floor() - slack) / 2)


def random_flip(images: Tensor, flips: bool) -> Tensor:
    return torch.where(_coins(0.5 * flips, images), images.flip(3), images)


def random_colours(images: Tensor, jitter: float, grey: float) -> Tensor:
    images = torch.where(_coins(0.8, images), _jitter(images, jitter), images)
    luminance = 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]
    return torch.where(_coins(grey, images), luminance, images) if grey else images


class CSI(nn.Module):
    def __init__(self, settings: MethodSettings, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.settings, self.dtype, self.encoder = settings, dtype, ResNet(settings.network)
        self.projection = head(self.encoder.features, 128, settings.network.head_layers)
        self.rotation = head(self.encoder.features, 4, 0)

    def views(self, rows: Rows) -> Rows:
        """[B x 2 x 4, 3, S, S]: for each image, two copies at four rotations."""
        augment = self.settings.augment
        copies = random_flip(rows["inputs"].repeat_interleave(2, dim=0) / 255, augment.flip)
        turned = torch.stack([copies.rot90(quarters, (2, 3)) for quarters in range(4)], dim=1).flatten(0, 1)
        return {"views": random_crop(random_colours(turned, augment.jitter, augment.grey), (augment.min_area, 1))}

    def forward(self, batch: Rows) -> Tensor:
        views, temperature = batch["views"], self.settings.loss.temperature
        with torch.autocast(views.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            features = self.encoder(2 * views - 1).float()
        embeddings, index = F.normalize(self.projection(features)), torch.arange(len(features), device=views.device)
        logits = (embeddings @ embeddings.T / temperature).masked_fill(index[:, None] == index, -math.inf)
        other_copy = index ^ 4
        return F.cross_entropy(logits, other_copy) + F.cross_entropy(self.rotation(features), index % 4)

    def optimizer(self) -> "LARS":
        return LARS(self.parameters(), self.settings.train)


class LARS:
    def __init__(self, weights: Iterable[Tensor], train: Optimisation) -> None:
        self.weights, self.momentum, self.decay = list(weights), train.momentum, train.weight_decay
        self.velocities = [torch.zeros_like(weight) for weight in self.weights]

    @torch.no_grad()
    def step(self, gradients: list[Tensor], rate: float) -> None:
        weight_norms, norms = (torch.stack(torch._foreach_norm(each)) for each in (self.weights, gradients))
        trust = 0.001 * weight_norms / (norms + self.decay * weight_norms + 1e-8)
        updates = torch._foreach_add(gradients, self.weights, alpha=self.decay)
        torch._foreach_mul_(updates, torch.where((weight_norms > 0) & (norms > 0), trust, 1).unbind())
        torch._foreach_mul_(self.velocities, self.momentum)
        torch._foreach_add_(self.velocities, updates)
        torch._foreach_add_(self.weights, self.velocities, alpha=-rate)
