-- Filters and reshapes Parquet.
SET preserve_insertion_order = false;
COPY (
    SELECT id, ts, path, referrer, upper(device) AS device, bytes / 1024 AS kilobytes
    FROM read_parquet(getenv('IN'))
    WHERE status < 400 AND method <> 'POST'
) TO 'out.parquet' (FORMAT parquet, COMPRESSION snappy);
