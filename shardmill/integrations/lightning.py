"""FollowLoader, for a Trainer of the package `lightning`."""

from shardmill.base.errors import require
from shardmill.integrations.lightning_follower import Follower

require("lightning", "lightning", "FollowLoader")

from lightning.pytorch import Callback  # noqa: E402


class FollowLoader(Follower, Callback):
    """A callback that has Lightning take each epoch's length and its place there from the Loaders.

    It keeps every revision that the run has read in the checkpoints. With `carry_on`, a checkpoint
    of other data or batch settings resumes too, without the rows that its epoch had trained on.
    A Trainer gets one by itself, so pass it only for that.
    """
