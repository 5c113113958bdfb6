"""Sizes past which input is refused at once. Each is far above real use; docs/reference/limits.md gives the reasons."""

LONGEST_ROW = 2**24  # characters in one line or CSV cell
LONGEST_JSON_LIST = 2**28  # characters in a .json file that holds one list, which is read whole
MOST_TEMPERATURES = 100
MOST_SETTINGS = 3_000  # of a search, which relates each to every other
MOST_SAMPLES = 1_000_000  # of one prompt at one temperature
MOST_SAMPLES_IN_ALL = 100_000_000
MOST_REFERENCE_TEXTS = 5_000  # of one prompt; each is compared with every other
MOST_CLUSTERED_SAMPLES = 200  # of one question; likewise
