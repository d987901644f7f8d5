"""Runs one file workload in Spark's own SQL, and prints what it took.

    python spark_peer.py WORKLOAD INPUT OUTPUT [--warm N] [--cores N]

WORKLOAD is json-file, csv-group or csv-parquet. OUTPUT becomes a folder of part files, where
each CSV part has a header. The Python must have pyspark, and Java must be on the PATH.

One line of JSON goes to standard output:

    {"version": "4.1.2", "cold": {"seconds": 9.1, "cpu_seconds": 17.0},
     "warm": [{"seconds": 2.1, "cpu_seconds": 4.0}, ...]}

"cold" is the start of Spark with the first run. "warm" has N further runs in the same JVM, which
follow one that is not timed, so that the JIT compiler has done most of its work.
"""

import argparse
import json
import os
import time
from collections.abc import Callable

from pyspark.sql import SparkSession

CSV_COLUMNS = (
    "id long, ts timestamp, symbol string, side string, qty int, price double, "
    "venue string, account string, note string"
)
JSON_COLUMNS = (
    "id long, ts string, symbol string, side string, qty int, price double, "
    "venue string, trader struct<desk: string>"
)


def json_file(spark: SparkSession, source: str, target: str) -> None:
    """Filters and maps JSON Lines. The time passes as text, which is Spark's fastest way."""
    orders = spark.read.schema(JSON_COLUMNS).json(source)
    orders.where("qty >= 100 AND venue <> 'DARK'").selectExpr(
        "id", "ts", "symbol", "lower(side) AS side", "qty * price AS notional", "trader.desk"
    ).write.mode("overwrite").json(target)


def view_csv(spark: SparkSession, source: str) -> None:
    """Makes the view `orders`. Notes hold line breaks, so Spark has to read whole records."""
    reader = spark.read.schema(CSV_COLUMNS)
    reader.csv(source, header=True, escape='"', multiLine=True).createOrReplaceTempView("orders")


def csv_group(spark: SparkSession, source: str, target: str) -> None:
    """Totals a CSV file by symbol and side."""
    view_csv(spark, source)
    spark.sql(
        "SELECT symbol, side, count(*) AS n, sum(qty) AS qty, avg(price) AS price "
        "FROM orders GROUP BY symbol, side"
    ).write.mode("overwrite").csv(target, header=True)


def csv_parquet(spark: SparkSession, source: str, target: str) -> None:
    """Converts a CSV file to Parquet."""
    view_csv(spark, source)
    spark.table("orders").write.mode("overwrite").parquet(target, compression="snappy")


WORKLOADS: dict[str, Callable[[SparkSession, str, str], None]] = {
    "json-file": json_file,
    "csv-group": csv_group,
    "csv-parquet": csv_parquet,
}


def cpu_seconds(spark: SparkSession) -> float:
    """Returns the CPU time so far of this process and of Spark's JVM."""
    jvm = spark.sparkContext._gateway.jvm  # type: ignore[union-attr]  # noqa: SLF001
    used = jvm.java.lang.management.ManagementFactory.getOperatingSystemMXBean()
    bean = jvm.java.lang.Class.forName("com.sun.management.OperatingSystemMXBean")
    nanoseconds = bean.getMethod("getProcessCpuTime", None).invoke(used, None)
    return time.process_time() + int(nanoseconds) / 1e9


def main() -> None:
    """Runs the command line."""
    parser = argparse.ArgumentParser(description="Runs one file workload in Spark's own SQL.")
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("input")
    parser.add_argument("output")
    parser.add_argument("--warm", type=int, default=3)
    parser.add_argument("--cores", type=int, default=os.cpu_count())
    args = parser.parse_args()

    began = time.perf_counter()
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    spark = (
        SparkSession.builder.master(f"local[{args.cores}]")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.memory", "2g")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.sql.shuffle.partitions", str(args.cores))
        .config("spark.sql.session.timeZone", "UTC")
        .config("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS")
        .getOrCreate()
    )
    spark.sparkContext.setLogLevel("ERROR")

    def run(since: float, cpu_before: float) -> dict[str, float]:
        WORKLOADS[args.workload](spark, os.path.abspath(args.input), os.path.abspath(args.output))
        seconds, cpu = time.perf_counter() - since, cpu_seconds(spark) - cpu_before
        return {"seconds": round(seconds, 3), "cpu_seconds": round(cpu, 3)}

    cold = run(began, 0)
    runs = args.warm + 1 if args.warm else 0
    warm = [run(time.perf_counter(), cpu_seconds(spark)) for _ in range(runs)][1:]
    print(json.dumps({"version": spark.version, "cold": cold, "warm": warm}))
    spark.stop()


if __name__ == "__main__":
    main()
