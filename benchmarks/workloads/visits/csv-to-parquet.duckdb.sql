-- Converts CSV to Parquet.
SET preserve_insertion_order = false;
COPY (
    FROM read_csv(getenv('IN'), auto_detect = false, header = true, quote = '"', escape = '"', columns = {
        id: 'BIGINT', ts: 'TIMESTAMP', user_id: 'BIGINT', method: 'VARCHAR', device: 'VARCHAR', path: 'VARCHAR',
        referrer: 'VARCHAR', agent: 'VARCHAR', status: 'INTEGER', bytes: 'BIGINT', latency: 'DOUBLE'})
) TO 'out.parquet' (FORMAT parquet, COMPRESSION snappy);
