"""table.py, with PyTorch timed beside each row on the same GPU."""

import table

table.main(with_peer=True)
