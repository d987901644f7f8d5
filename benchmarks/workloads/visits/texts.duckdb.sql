-- Applies a regular expression and text functions to Parquet.
SET preserve_insertion_order = false;
COPY (
    SELECT id, regexp_extract(path, '^/([a-z]+)/', 1) AS section, lower(agent) AS browser, agent LIKE '%Mobile%' AS mobile,
        replace(referrer, 'https://', '') AS site, length(path) AS size
    FROM read_parquet(getenv('IN'))
) TO 'out.parquet' (FORMAT parquet, COMPRESSION snappy);
