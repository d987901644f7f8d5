-- DuckDB's query for the workload csv-parquet. Declaring the layout spares it the sampling.
SET preserve_insertion_order = false;
COPY (
    FROM read_csv(getenv('IN'), auto_detect = false, header = true, quote = '"', escape = '"', columns = {
        id: 'BIGINT', ts: 'TIMESTAMP', symbol: 'VARCHAR', side: 'VARCHAR', qty: 'INTEGER', price: 'DOUBLE',
        venue: 'VARCHAR', account: 'VARCHAR', note: 'VARCHAR'})
) TO 'out.parquet' (FORMAT parquet, COMPRESSION snappy);
