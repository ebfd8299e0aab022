"""Programs that bqferry is compared with. Each runs in the environment pinned beside it."""
