-- Converts Parquet to CSV.
SET preserve_insertion_order = false;
COPY (
    FROM read_parquet(getenv('IN'))
) TO 'out.csv' (FORMAT csv, HEADER);
