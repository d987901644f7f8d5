"""Writes a Parquet file again as Spark does by default, in one part.

python spark_writer.py INPUT OUTPUT
"""

import shutil
import sys
import tempfile
from pathlib import Path

from pyspark.sql import SparkSession

if __name__ == "__main__":
    spark = (
        SparkSession.builder.master("local[1]")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.ui.enabled", "false")
        .getOrCreate()
    )
    with tempfile.TemporaryDirectory() as folder:
        spark.read.parquet(sys.argv[1]).coalesce(1).write.mode("overwrite").parquet(folder)
        shutil.move(next(Path(folder).glob("part-*")), sys.argv[2])
    spark.stop()
