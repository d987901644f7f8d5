"""Writes a Parquet file again as pyarrow does by default.

python pyarrow_writer.py INPUT OUTPUT
"""

import sys

from pyarrow import parquet

if __name__ == "__main__":
    parquet.write_table(parquet.read_table(sys.argv[1]), sys.argv[2])
