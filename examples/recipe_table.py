"""From a CSV file to a classifier under Lightning: python examples/recipe_table.py adult.csv"""

import sys

import lightning
import torch

from gpu_loader import Catalog, Column, Features, Loader, Stack, Vocab


class Classifier(lightning.LightningModule):
    def __init__(self, numbers, words, classes):
        super().__init__()
        self.numbers, self.words = torch.nn.Linear(numbers, classes), torch.nn.EmbeddingBag(words, classes)

    def forward(self, batch):
        return self.numbers(batch["numbers"]) + self.words(batch["words"])

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self(batch), batch["label"])

    def validation_step(self, batch):
        right = self(batch).argmax(1) == batch["label"]
        self.log("accuracy", right.float().mean(), batch_size=len(right), prog_bar=True, sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.05)


train, valid = Catalog.scan(sys.argv[1]).split([0.8, 0.2])  # A data frame does as well as a path.
numbers = Stack(["age", "capital_gain", "hr_per_week"], fill="mean", log1p=True, scale="standard")
words = Stack(["education", "marital", "occupation"], vocab=Vocab(name="words"))
features = Features.fit(train, {"numbers": numbers, "words": words, "label": Column("income", classes=True)})
model = Classifier(len(numbers.columns), features.embedding_sizes["words"], len(features.values("label")))
trainer = lightning.Trainer(max_epochs=5, logger=False)
trainer.fit(model, Loader(train, columns=features, shuffle=True), Loader(valid, columns=features))
