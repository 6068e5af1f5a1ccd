"""The whole step of UniCon's short recipe in PyTorch: whole views, small crops, negatives, three heads and Muon."""

import math

import torch
import torch.nn.functional as F
from pytorch_csi import Rows, random_colours, random_crop, random_flip
from pytorch_equivariant import EquivariantNet
from pytorch_networks import head
from torch import Tensor, nn

from rotax.methods.method import MethodSettings
from rotax.methods.short_recipe import CROPS, MOST_NEGATIVES, PROJECTION_WIDTH
from rotax.training.optimizers import KERNEL_RATE_FACTOR
from rotax.transforms.views import SMALL_CROP_AREAS


def _contrast(projections: Tensor, groups: Tensor, temperature: float) -> Tensor:
    """Of projections [B, V, 4, D], where views with one number in `groups` [B, 4] are positives."""
    embeddings = F.normalize(projections.flatten(0, 2))
    groups = groups[:, None].expand(projections.shape[:3]).flatten()
    is_itself = torch.eye(len(groups), dtype=torch.bool, device=groups.device)
    log_shares = (embeddings @ embeddings.T / temperature).masked_fill(is_itself, -math.inf).log_softmax(1)
    positives = (groups[:, None] == groups) & ~is_itself
    return -(torch.where(positives, log_shares, 0).sum(1) / positives.sum(1)).mean()


def _rotation_error(logits: Tensor, predicted: Tensor) -> Tensor:
    """Of logits [B, V, 4, 4], over the rotations that are `predicted` [B, 4]."""
    errors = -logits.log_softmax(3).diagonal(dim1=2, dim2=3).mean(1)
    return (errors * predicted).sum() / predicted.sum()


class ShortRecipe(nn.Module):
    def __init__(self, settings: MethodSettings, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.settings, self.dtype, self.encoder = settings, dtype, EquivariantNet(settings.network)
        self.projection = head(self.encoder.features, PROJECTION_WIDTH, settings.network.head_layers)
        self.rotation = head(self.encoder.features, 4, 2)
        self.negative = head(self.encoder.features, 1 + MOST_NEGATIVES, 1)

    def views(self, rows: Rows) -> Rows:
        """Each image's whole view and a negative's [B x 2, 3, S, S], its crops [B x CROPS, ...], and their labels."""
        augment, negatives = self.settings.augment, rows["negatives"]
        each = torch.arange(len(negatives), device=negatives.device)
        kinds = torch.randint(negatives.shape[1], each.shape, device=each.device)
        both = random_flip(torch.cat([rows["inputs"], negatives[each, kinds]], dim=1) / 255, augment.flip)
        coloured = random_colours(both.unflatten(1, (2, 3)).flatten(0, 1), augment.jitter, augment.grey)
        crops = random_crop(both[:, :3].repeat_interleave(CROPS, dim=0), SMALL_CROP_AREAS)
        return {
            "views": random_crop(coloured, (augment.min_area, 1)),
            "crops": random_colours(F.avg_pool2d(crops, 2), jitter=0.4, grey=0.2),
            "preserving": rows["preserving"],
            "negative_kind": 1 + kinds,
            "counts_as_negative": rows["counts_as_negative"][each, kinds],
        }

    def forward(self, batch: Rows) -> Tensor:
        weights, preserving, kinds = self.settings.loss, batch["preserving"], batch["negative_kind"]
        with torch.autocast(preserving.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            whole, crops = (self.encoder(2 * batch[name] - 1).float() for name in ("views", "crops"))
        whole, crops = (each.unflatten(0, (len(preserving), -1, 4)) for each in (whole, crops))
        views = torch.cat([whole[:, :1], crops], dim=1)
        numbers = torch.arange(preserving.numel(), device=preserving.device).view_as(preserving)

        projections = self.projection(views[:, : 1 + weights.contrast_crops])
        contrast = _contrast(projections, torch.where(preserving, -1, numbers), weights.temperature)

        predicted = ~(preserving & weights.mask_head) | (numbers % 4 == 0)
        shift, crop_shift = (_rotation_error(it, predicted) for it in self.rotation(views).split([1, CROPS], dim=1))

        of_images, of_negatives = self.negative(whole[:, :, 0]).unbind(1)
        changed = F.cross_entropy(of_negatives, kinds, reduction="none") * batch["counts_as_negative"]
        negative = (F.cross_entropy(of_images, torch.zeros_like(kinds)) + changed.mean()) / 2

        of_whole = weights.contrast_weight * contrast + weights.rotation_weight * shift
        of_crops = weights.rotation_weight * crop_shift
        return of_whole + weights.crop_weight * of_crops + weights.negative_weight * negative

    def optimizer(self) -> "NormalisedMuon":
        return NormalisedMuon(list(self.parameters()), self.settings)


class NormalisedMuon:
    def __init__(self, weights: list[nn.Parameter], settings: MethodSettings) -> None:
        self.weights, self.train = weights, settings.train
        self.velocities = {weight: torch.zeros_like(weight) for weight in weights if weight.ndim == 4}
        others = [weight for weight in weights if weight.ndim != 4]
        self.adam = torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=self.train.weight_decay, fused=True)

    @torch.no_grad()
    def step(self, gradients: list[Tensor], rate: float) -> None:
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.grad = gradient.contiguous() if weight.ndim != 4 else gradient
        self.adam.param_groups[0]["lr"] = rate
        self.adam.step()
        for kernel, velocity in self.velocities.items():
            velocity.mul_(self.train.momentum).add_(kernel.grad)
            matrix = kernel.grad.add(velocity, alpha=self.train.momentum).flatten(1)
            matrix /= matrix.norm() + 1e-7
            for _ in range(3):
                gram = matrix @ matrix.T
                matrix = matrix.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
            kernel.lerp_(kernel * len(kernel) ** 0.5 / kernel.norm(), rate / self.train.learning_rate)
            kernel.sub_(matrix.view(kernel.shape), alpha=rate * KERNEL_RATE_FACTOR)
