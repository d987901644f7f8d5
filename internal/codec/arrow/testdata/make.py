"""Writes the files beside it, with types and framings that the Go library cannot write."""

from decimal import Decimal

import pyarrow as pa

price = pa.decimal32(5, 2)
uuids = pa.array([bytes(range(16)), None], pa.uuid())
newer = pa.table(
    {
        "small": pa.array([Decimal("-1.25"), None], price),
        "wide": pa.array([Decimal("-123456789012345.678"), None], pa.decimal64(18, 3)),
        "coded": pa.DictionaryArray.from_arrays([1, 0], pa.array([Decimal(1), Decimal(2)], price)),
        "prices": pa.array([[("a", Decimal("0.5"))], None], pa.map_(pa.string(), price)),
        "views": pa.ListViewArray.from_arrays([1, 0], [2, 2], [1, 2, 3]),
        "large": pa.array([["x"], None], pa.large_list_view(pa.string())),
        "half": pa.array([2**-15, None], pa.float16()),
        "id": uuids,
        "ids": pa.ListArray.from_arrays([0, 2, 2], uuids),
    }
)
with pa.ipc.new_stream("newer.arrows", newer.schema) as writer:
    writer.write_table(newer)

plain = pa.table({"id": [1, 2]})
options = pa.ipc.IpcWriteOptions(use_legacy_format=True, metadata_version=pa.ipc.MetadataVersion.V4)
for name, new in ("unmarked.arrows", pa.ipc.new_stream), ("unmarked.arrow", pa.ipc.new_file):
    with new(name, plain.schema, options=options) as writer:
        writer.write_table(plain)
