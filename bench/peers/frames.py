"""`frames WHO read TABLE [FILE]` and `frames WHO write TABLE FILE`, for bqferry or google.

A read ends with the whole table in memory. A write starts from a pandas DataFrame with Arrow's
types, which maps its file and so costs neither side anything to make.
"""

import sys

import pyarrow as pa


def read(who: str, table: str) -> pa.Table:
    if who == "bqferry":
        import bqferry

        return bqferry.read(f"bq://{table}").to_arrow()
    from bench.peers.google_read import clients

    client, storage = clients(table)
    return client.list_rows(table).to_arrow(bqstorage_client=storage)


def write(who: str, table: str, path: str) -> None:
    import pandas as pd

    frame = pa.ipc.open_file(pa.memory_map(path)).read_all().to_pandas(types_mapper=pd.ArrowDtype)
    if who == "bqferry":
        import bqferry

        bqferry.write(frame, f"bq://{table}")
    else:
        from bench.peers.google_read import clients

        clients(table)[0].load_table_from_dataframe(frame, table).result()


if __name__ == "__main__":
    who, verb, table, *file = sys.argv[1:]
    if verb == "write":
        write(who, table, file[0])
    else:
        rows = read(who, table)
        for path in file:
            with pa.ipc.new_file(path, rows.schema) as out:
                out.write_table(rows)
