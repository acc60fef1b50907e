"""Train and validate on all ranks. Every rank takes the same number of steps, so no collective can hang."""

import torch
import torch.distributed as dist
from torch import Tensor, nn

from gpu_loader import DataError, Loader

BAR_WIDTH = 20
_AUC_BINS = 4096


def label_mean(loader: Loader) -> float:
    """The mean label over all ranks. The model learns which rows lie above it: for clicks, the ones."""
    sums = torch.zeros(2, dtype=torch.float64, device=loader.device)
    for batch in loader:
        labels = batch["label"][_counts(batch)]
        sums[0] += labels.sum(dtype=torch.float64)
        sums[1] += len(labels)
    dist.all_reduce(sums)
    if not sums[1]:
        raise DataError("every label in the training rows is null; name another column with --label")
    return float(sums[0] / sums[1])


def new_optimizer(model: nn.Module, rows: int) -> torch.optim.Optimizer:
    """Adam. The fewer the rows, the harder it holds back the embeddings, which could learn them by heart."""
    tables = [module.weight for module in model.modules() if isinstance(module, nn.Embedding)]
    layers = [p for module in model.modules() if isinstance(module, nn.Linear) for p in module.parameters()]
    groups: list[dict[str, object]] = [{"params": tables, "weight_decay": 150 / rows}, {"params": layers}]
    return torch.optim.Adam(groups, lr=0.005, fused=True)


def train_epoch(
    model: nn.Module, optimizer: torch.optim.Optimizer, loader: Loader, threshold: float
) -> tuple[float, int, int]:
    """One pass. Returns the mean loss over all ranks, and this rank's rows and steps."""
    totals = torch.zeros(3, dtype=torch.float64, device=loader.device)
    steps, length = 0, len(loader)
    for batch in loader:
        counts = _counts(batch)
        loss = nn.functional.binary_cross_entropy_with_logits(
            model(batch), (batch["label"] > threshold).float(), weight=counts.float(), reduction="sum"
        )
        optimizer.zero_grad()
        (loss / len(counts)).backward()
        optimizer.step()
        totals += torch.stack([loss.detach(), counts.sum(), (~batch["__padding"]).sum()])
        steps += 1
        _show_progress(steps, length)
    rows = int(totals[2])
    dist.all_reduce(totals)
    return float(totals[0] / totals[1]), rows, steps


@torch.no_grad()
def validation_auc(model: nn.Module, loader: Loader, threshold: float) -> float:
    """The area under the ROC curve over all ranks, from histograms. NaN if there is only one class."""
    histograms = torch.zeros(2 * _AUC_BINS, dtype=torch.int64, device=loader.device)
    for batch in loader:
        bins = (model(batch).sigmoid() * (_AUC_BINS - 1)).long() + _AUC_BINS * (batch["label"] > threshold)
        histograms += bins[_counts(batch)].bincount(minlength=len(histograms))
    dist.all_reduce(histograms)
    negatives, positives = histograms.double().view(2, -1)
    beaten = negatives.cumsum(0) - negatives / 2
    return float((positives * beaten).sum() / (positives.sum() * negatives.sum()))


def _counts(batch: dict[str, Tensor]) -> Tensor:
    """The rows that count: those with a label, which leaves out the last batch's padding."""
    return batch["label__valid"] & batch["label"].isfinite() & ~batch["__padding"]


def _show_progress(step: int, steps: int) -> None:
    # Only ever appends, because mpirun looks like a terminal even when its output goes to a log.
    marks = BAR_WIDTH * step // steps - BAR_WIDTH * (step - 1) // steps
    if marks and dist.get_rank() == 0:
        print("#" * marks, end="", flush=True)
