"""Transforms that a spawned worker can import."""

import os
import random
import signal
import time
from dataclasses import dataclass

import numpy as np
import torch


def draws():
    return random.random(), np.random.random(), torch.rand(()).item()


def augment(row):
    python, numpy, tensor = draws()
    kept = row["ids"][: random.randint(1, len(row["ids"]))]
    return {**row, "ids": kept, "python": python, "numpy": numpy, "torch": tensor}


def augment_some(row):
    return {**row, "noise": np.random.random() if row["n"] % 3 == 0 else 0.0}


def mix_batch(batch):
    return {**batch, "draws": torch.tensor(draws()), "half": batch["n"].bfloat16()}


def tag_with_pid(batch):
    return {**batch, "pid": os.getpid()}


def wait_a_while(batch):
    time.sleep(0.02)
    return batch


class PickyError(Exception):
    def __init__(self, *, code):
        super().__init__(f"code {code}")


@dataclass
class FailAt:
    n: int
    how: str

    def __call__(self, row):
        if row["n"] == self.n:
            match self.how:
                case "raise":
                    raise ValueError("no good")
                case "picky":
                    raise PickyError(code=7)
                case "stop":
                    next(iter([]))
                case "exit":
                    os._exit(3)
                case "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                case "hang":
                    time.sleep(600)
        return row


class FailsToUnpickle:
    def __init__(self):
        self.table = bytes(1_000_000)  # more than a pipe holds

    def __setstate__(self, state):
        raise ImportError("not in this process")

    def __call__(self, row):
        return row
