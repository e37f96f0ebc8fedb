"""For `torchrun -m smd.experiments.train`."""

from smd.experiments.cli import train

if __name__ == "__main__":
    train()
