"""A small DLRM: one vector for each feature, their pairwise dot products, and an MLP on top."""

import torch
from torch import Tensor, nn

from gpu_loader.cli.demo.roles import BUCKETS, LIST_LENGTH, Roles

_WIDTH = 8


class Recommender(nn.Module):
    """Maps a batch of `Features.columns()` to one logit per row."""

    def __init__(self, roles: Roles) -> None:
        super().__init__()
        self.dense_keys = ["dense"] * bool(roles.dense)
        self.dense_keys += [f"dense_list{index}" for index in range(len(roles.dense_lists))]
        self.list_keys = [f"sparse_list{index}" for index in range(len(roles.sparse_lists))]
        numbers = len(roles.dense) + LIST_LENGTH * len(roles.dense_lists)
        self.bottom = _mlp(numbers, _WIDTH) if numbers else None
        self.sparse = _table(len(roles.sparse) * BUCKETS) if roles.sparse else None
        self.lists = nn.ModuleList(_table(BUCKETS) for _ in self.list_keys)
        vectors = bool(numbers) + len(roles.sparse) + len(self.lists)
        self.top = _mlp(vectors * _WIDTH + vectors * vectors, 1)

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        parts = [
            table(batch[key]).mean(1, keepdim=True)
            for key, table in zip(self.list_keys, self.lists, strict=True)
        ]
        if self.bottom is not None:
            numbers = torch.cat([batch[key] for key in self.dense_keys], dim=1).nan_to_num()
            # Raw counts and prices span many orders of magnitude.
            parts.append(self.bottom(numbers.sign() * numbers.abs().log1p()).unsqueeze(1))
        if self.sparse is not None:
            ids = batch["sparse"]
            # The columns share one table, each with its own range of rows.
            parts.append(self.sparse(ids + BUCKETS * torch.arange(ids.shape[1], device=ids.device)))
        vectors = torch.cat(parts, dim=1)
        products = vectors @ vectors.transpose(1, 2)
        logits: Tensor = self.top(torch.cat([vectors.flatten(1), products.flatten(1)], dim=1))
        return logits.squeeze(1)


def _mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, outputs))


def _table(rows: int) -> nn.Module:
    table = nn.Embedding(rows, _WIDTH)
    nn.init.normal_(table.weight, std=0.02)
    return table
