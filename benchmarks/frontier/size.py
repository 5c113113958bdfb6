"""`--smallest`, which runs every kind of job in seconds and measures nothing. The workers inherit it."""

import os

SWITCH = "FRONTIER_SMALLEST"


def sized(full, smallest):
    return smallest if os.environ.get(SWITCH) else full
