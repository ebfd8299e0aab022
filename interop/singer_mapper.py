"""The Singer SDK's stream maps and flattening as a filter: `singer_mapper CONFIG < IN > OUT`.

It runs in the SDK's environment, and prints each record as the SDK would hand it to a target.
"""

import json
import logging
import sys

from singer_sdk.mapper import PluginMapper
from singer_sdk.singerlib.json import deserialize_json, serialize_json

if __name__ == "__main__":
    mapper = PluginMapper(plugin_config=json.loads(sys.argv[1]), logger=logging.getLogger())
    for message in map(deserialize_json, sys.stdin):
        if message["type"] == "SCHEMA":
            keys = message["key_properties"]
            mapper.register_raw_stream_schema(message["stream"], message["schema"], keys)
            continue
        for stream in mapper.stream_maps[message["stream"]]:
            if (record := stream.transform(message["record"])) is not None:
                columns = list(stream.transformed_schema["properties"])
                print(
                    serialize_json({"to": stream.stream_alias, "columns": columns, "row": record})
                )
