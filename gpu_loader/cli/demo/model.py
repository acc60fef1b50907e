"""A small DLRM: one vector for each feature, their pairwise dot products, and an MLP on top."""

from collections.abc import Mapping
from itertools import accumulate

import torch
from torch import Tensor, nn

from gpu_loader.cli.demo.roles import LIST_LENGTH, Roles, vocabulary_name

_WIDTH = 8


class Recommender(nn.Module):
    """Maps a batch of `Roles.columns()` to one logit per row."""

    def __init__(self, roles: Roles, sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.dense_keys = ["dense"] * bool(roles.dense)
        self.dense_keys += [f"dense_list{index}" for index in range(len(roles.dense_lists))]
        self.list_keys = [f"sparse_list{index}" for index in range(len(roles.sparse_lists))]
        numbers = len(roles.dense) + LIST_LENGTH * len(roles.dense_lists)
        self.bottom = _mlp(numbers, _WIDTH) if numbers else None
        # The columns share one table, each with its own range of rows.
        tables = [*roles.dense, *map(vocabulary_name, roles.sparse)]
        *first_rows, rows = accumulate((sizes[name] for name in tables), initial=0)
        self.first_rows = nn.Parameter(torch.tensor(first_rows), requires_grad=False)
        self.ids = _table(rows) if tables else None
        self.lists = nn.ModuleList(_table(sizes[vocabulary_name(name)]) for name in roles.sparse_lists)
        vectors = bool(numbers) + len(tables) + len(self.lists)
        self.top = _mlp(vectors * _WIDTH + vectors * vectors, 1)

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        parts = [
            table(batch[key]).mean(1, keepdim=True)
            for key, table in zip(self.list_keys, self.lists, strict=True)
        ]
        if self.bottom is not None:
            numbers = torch.cat([batch[key] for key in self.dense_keys], dim=1)
            parts.append(self.bottom(numbers.clamp(-5, 5)).unsqueeze(1))
        if self.ids is not None:
            parts.append(self.ids(batch["ids"] + self.first_rows))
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
