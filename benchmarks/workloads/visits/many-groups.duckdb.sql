-- Totals Parquet in a group for every three rows.
SET preserve_insertion_order = false;
COPY (
    SELECT user_id, count(*) AS n, sum(bytes) AS bytes, max(latency) AS latency
    FROM read_parquet(getenv('IN'))
    GROUP BY user_id
) TO 'out.parquet' (FORMAT parquet, COMPRESSION snappy);
