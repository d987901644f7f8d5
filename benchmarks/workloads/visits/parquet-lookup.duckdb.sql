-- Adds to each visit its user, from a table with three rows for every ten visits.
SET preserve_insertion_order = false;
COPY (
    SELECT id, ts, bytes, name, country, score
    FROM read_parquet(getenv('IN')) LEFT JOIN read_parquet(getenv('USERS')) USING (user_id)
) TO 'out.parquet' (FORMAT parquet, COMPRESSION snappy);
