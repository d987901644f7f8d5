-- Sorts Parquet by a text and two numbers.
COPY (
    SELECT id, ts, path, bytes
    FROM read_parquet(getenv('IN'))
    ORDER BY path, bytes DESC, id
) TO 'out.parquet' (FORMAT parquet, COMPRESSION snappy);
