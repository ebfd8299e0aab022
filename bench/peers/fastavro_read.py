"""Decodes each record of an Avro file, and keeps none: `fastavro_read FILE`.

Whole blocks are fastavro's quickest way; a consumer would have to call it for each message.
"""

import collections
import sys

import fastavro

if __name__ == "__main__":
    with open(sys.argv[1], "rb") as file:
        collections.deque(fastavro.reader(file), maxlen=0)
