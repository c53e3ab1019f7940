"""Trains a bag of words through the public interface alone, as consumer.cpp does."""

import torch

import snugbatch

device = "cuda" if torch.cuda.is_available() else "cpu"
rows = [[1, 2, 3], [4], [1], [4, 5, 2], [3, 1]]
corpus = snugbatch.Corpus({"input_ids": rows, "label": [1.0, 0.0, 1.0, 0.0, 1.0]}).to(device)
loader = snugbatch.Loader(corpus, batch_size=2, pad_id=4)

weights = torch.zeros(6, device=device, requires_grad=True)
optimizer = torch.optim.SGD([weights], lr=1)
for _ in range(30):
    mean = 0.0
    for batch in loader:
        scores = (weights[batch["input_ids"]] * batch["attention_mask"]).sum(1)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(scores, batch["labels"])
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        mean += loss.item() / len(loader)
print(f"{device}: {loader.report()}; loss {mean:.3f}")
assert mean < 0.05, "the model did not learn"
