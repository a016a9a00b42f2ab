"""Collate batches in torch DataLoader workers straight into shared memory.

Each sample is copied once, into a block that leaves the worker as a small handle. When the main
process drops the batch, the worker uses the same warm pages again. Needs `pip install torch`.
"""

import time

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

import hal

BATCH_SIZE, BATCHES = 64, 24


class Images(Dataset):
    """Decoded images that are already in memory, so that collating is the work."""

    def __init__(self) -> None:
        self.images = torch.rand(50, 3, 224, 224, generator=torch.Generator().manual_seed(0))

    def __len__(self) -> int:
        return BATCH_SIZE * BATCHES

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        label = index % len(self.images)
        return self.images[label], label


def collate(samples: list[tuple[torch.Tensor, int]]) -> tuple[np.ndarray, np.ndarray]:
    # Return the ndarray itself: torch would copy a tensor into shared memory of its own.
    images, labels = zip(*samples, strict=True)
    return hal.stack(images, shared=True), np.array(labels)


def use_one_thread(worker: int) -> None:
    hal.set_num_threads(1)  # as torch does in its workers


def time_epoch(dataset: Images, **options) -> float:
    start = time.perf_counter()
    for images, labels in DataLoader(dataset, BATCH_SIZE, num_workers=2, **options):
        batch = torch.as_tensor(images)  # no copy
        assert torch.equal(batch[:, :, ::4, 0], dataset.images[:, :, ::4, 0][labels])  # every page
    return time.perf_counter() - start


def main() -> None:
    torch.set_num_threads(1)
    dataset = Images()
    default = time_epoch(dataset)
    ours = time_epoch(dataset, collate_fn=collate, worker_init_fn=use_one_thread)
    print(f"default collate {default:.2f} s, hal {ours:.2f} s: {default / ours:.1f}x")


if __name__ == "__main__":
    main()
