-- Applies date functions to Parquet.
SET preserve_insertion_order = false;
COPY (
    SELECT id, ts::DATE AS day, hour(ts) AS hour, isodow(ts) - 1 AS weekday, strftime(ts, '%Y-%m') AS month,
        date_trunc('minute', ts) AS minute
    FROM read_parquet(getenv('IN'))
) TO 'out.parquet' (FORMAT parquet, COMPRESSION snappy);
