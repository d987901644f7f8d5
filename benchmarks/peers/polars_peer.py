"""Runs one workload on the web log in Polars, and prints what it took after Polars was imported.

    python polars_peer.py WORKLOAD

The environment names the files IN and OUT, and where needed USERS, LOW and HIGH. One line of JSON
goes to standard output: {"seconds": 0.4, "cpu_seconds": 0.7}
"""

import json
import os
import sys
import time
from collections.abc import Callable

import polars as pl

COLUMNS = {
    "id": pl.Int64(),
    "ts": pl.Datetime("us", "UTC"),
    "user_id": pl.Int64(),
    "method": pl.String(),
    "device": pl.String(),
    "path": pl.String(),
    "referrer": pl.String(),
    "agent": pl.String(),
    "status": pl.Int32(),
    "bytes": pl.Int64(),
    "latency": pl.Float64(),
}


def scan(path: str, *, parse_time: bool) -> pl.LazyFrame:
    """Opens a file. Between two text formats the time passes as text, which is fastest."""
    if path.endswith(".parquet"):
        return pl.scan_parquet(path)
    columns = COLUMNS if parse_time else COLUMNS | {"ts": pl.String()}
    if path.endswith(".jsonl"):
        return pl.scan_ndjson(path, schema=columns)
    return pl.scan_csv(path, schema=columns)


def sink(rows: pl.LazyFrame, path: str, *, ordered: bool) -> None:
    """Runs the query into a file."""
    if path.endswith(".parquet"):
        rows.sink_parquet(path, compression="snappy", maintain_order=ordered)
    elif path.endswith(".jsonl"):
        rows.sink_ndjson(path, maintain_order=ordered)
    else:
        rows.sink_csv(path, maintain_order=ordered)


def reshape(visits: pl.LazyFrame) -> pl.LazyFrame:
    """Filters and computes columns."""
    return visits.filter((pl.col("status") < pl.lit(400)) & (pl.col("method") != "POST")).select(
        "id",
        "ts",
        "path",
        "referrer",
        pl.col("device").str.to_uppercase(),
        kilobytes=pl.col("bytes") / 1024,
    )


def few_groups(visits: pl.LazyFrame) -> pl.LazyFrame:
    """Totals by two texts."""
    return visits.group_by("method", "device").agg(
        pl.col("bytes").sum(), pl.col("latency").mean(), n=pl.len()
    )


def many_groups(visits: pl.LazyFrame) -> pl.LazyFrame:
    """Totals by user."""
    return visits.group_by("user_id").agg(
        pl.col("bytes").sum(), pl.col("latency").max(), n=pl.len()
    )


def sort(visits: pl.LazyFrame) -> pl.LazyFrame:
    """Sorts by a text and two numbers."""
    narrow = visits.select("id", "ts", "path", "bytes")
    return narrow.sort("path", "bytes", "id", descending=[False, True, False])


def dates(visits: pl.LazyFrame) -> pl.LazyFrame:
    """Applies date functions."""
    ts = pl.col("ts").dt
    return visits.select(
        "id",
        day=ts.date(),
        hour=ts.hour(),
        weekday=ts.weekday() - 1,
        month=ts.strftime("%Y-%m"),
        minute=ts.truncate("1m"),
    )


def texts(visits: pl.LazyFrame) -> pl.LazyFrame:
    """Applies a regular expression and text functions."""
    return visits.select(
        "id",
        section=pl.col("path").str.extract("^/([a-z]+)/", 1),
        browser=pl.col("agent").str.to_lowercase(),
        mobile=pl.col("agent").str.contains("Mobile", literal=True),
        site=pl.col("referrer").str.replace_all("https://", "", literal=True),
        size=pl.col("path").str.len_chars(),
    )


def lookup(visits: pl.LazyFrame) -> pl.LazyFrame:
    """Adds each visit's user."""
    named = visits.join(pl.scan_parquet(os.environ["USERS"]), on="user_id", how="left")
    return named.select("id", "ts", "bytes", "name", "country", "score")


def in_range(visits: pl.LazyFrame) -> pl.LazyFrame:
    """Keeps a range of ids."""
    low, high = int(os.environ["LOW"]), int(os.environ["HIGH"])
    return visits.filter((pl.col("id") >= low) & (pl.col("id") < high))


QUERIES: dict[str, Callable[[pl.LazyFrame], pl.LazyFrame]] = {
    "json-json": reshape,
    "csv-csv": reshape,
    "parquet-parquet": reshape,
    "csv-to-parquet": pl.LazyFrame.lazy,
    "parquet-to-csv": pl.LazyFrame.lazy,
    "gzip-groups": few_groups,
    "few-groups": few_groups,
    "many-groups": many_groups,
    "parquet-sort": sort,
    "dates": dates,
    "texts": texts,
    "parquet-lookup": lookup,
    "range": in_range,
}


def main() -> None:
    """Times the workload that the command line names."""
    query, target = QUERIES[sys.argv[1]], os.environ["OUT"]
    began, used = time.perf_counter(), time.process_time()
    visits = scan(os.environ["IN"], parse_time=target.endswith(".parquet"))
    sink(query(visits), target, ordered=query is sort)
    took = {"seconds": time.perf_counter() - began, "cpu_seconds": time.process_time() - used}
    print(json.dumps(took))


if __name__ == "__main__":
    main()
