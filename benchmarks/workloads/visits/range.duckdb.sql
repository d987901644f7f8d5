-- Keeps the half percent of a Parquet file that lies in a range of ids.
SET preserve_insertion_order = false;
COPY (
    FROM read_parquet(getenv('IN'))
    WHERE id >= getenv('LOW')::BIGINT AND id < getenv('HIGH')::BIGINT
) TO 'out.parquet' (FORMAT parquet, COMPRESSION snappy);
