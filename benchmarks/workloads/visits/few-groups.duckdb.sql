-- Totals Parquet in 15 groups, by two texts.
SET preserve_insertion_order = false;
COPY (
    SELECT method, device, count(*) AS n, sum(bytes) AS bytes, avg(latency) AS latency
    FROM read_parquet(getenv('IN'))
    GROUP BY method, device
) TO 'out.csv' (FORMAT csv, HEADER);
