"""From an event log to a recommender that names items. It needs the `text` extra.

gpu-loader convert events.csv histories --group-by user --order-by time
python examples/recipe_sequences.py histories items.csv

events.csv has the columns user, time and item. items.csv has one row for each item, with its genre and price.
"""

import sys

import torch
from torch import nn

from gpu_loader import Catalog, Column, Features, Loader, Vocab

EPOCHS, LENGTH, WIDTH, TOP = 3, 16, 32, 5


class NextItem(nn.Module):
    """A GRU over the history. An item's vector comes from its id and from its row of the side table."""

    def __init__(self, sizes, side):
        super().__init__()
        self.items, self.genres = nn.Embedding(sizes["item"], WIDTH), nn.Embedding(sizes["genre"], WIDTH)
        self.prices, self.gru = nn.Linear(1, WIDTH), nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.genre, self.price = nn.Buffer(side["genre"]), nn.Buffer(side["price"][:, None])

    def forward(self, history):
        """After each item of each history, a score for every id."""
        vectors = (self.items.weight + self.genres(self.genre) + self.prices(self.price)) / 3
        return self.gru(vectors[history])[0] @ vectors.T


histories, catalogue = sys.argv[1:]

# The catalogue decides the ids, so an item that nobody has chosen yet has one too.
about = {"genre": Column("genre", vocab=Vocab()), "price": Column("price", fill="mean", scale="standard")}
item_features = Features.fit(catalogue, {"item": Column("item", vocab=Vocab()), **about})
side = item_features.table(catalogue, on="item", columns=item_features)

train_users, valid_users = Catalog.scan(histories).split([0.9, 0.1], by="user")
vocab = Vocab(values=item_features.values("item"))
features = Features.fit(train_users, [Column("item", vocab=vocab, length=LENGTH, keep="last", pad="left")])
train = Loader(train_users, batch_size=128, columns=features, shuffle=True)
valid = Loader(valid_users, batch_size=1024, columns=features)

torch.manual_seed(0)
model = NextItem(item_features.embedding_sizes, side).to(train.device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for epoch in range(EPOCHS):
    for batch in train:
        # Each item is the label of the history before it. Id 0 is padding.
        history, item = batch["item"][:, :-1], batch["item"][:, 1:]
        real = history != 0
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(history)[real], item[real].long()).backward()
        optimizer.step()

    hits = 0
    with torch.no_grad():
        for batch in valid:
            history, item = batch["item"][:, :-1], batch["item"][:, -1:]
            hits += (model(history)[:, -1].topk(TOP).indices == item).sum().item()
    print(f"epoch {epoch}: the last item is in the top {TOP} for {hits / valid.num_rows:.0%} of unseen users")


@torch.no_grad()
def recommend(histories):
    """For each list of items' names, the names of the items that are most likely to come next."""
    history = torch.from_numpy(features.encode({"item": histories})["item"]).to(train.device)
    return features.decode("item", model(history)[:, -1].topk(TOP).indices).to_pylist()


seen = features.values("item")[:2].to_pylist()
print(f"after {seen}: {recommend([seen])[0]}")
