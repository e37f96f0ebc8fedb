"""For `torchrun -m smd.experiments.train`."""

from smd.experiments.train.command import main

if __name__ == "__main__":
    main()
