-- DuckDB's query for the workload sort.
COPY (
    FROM read_csv(getenv('IN'), auto_detect = false, header = true, quote = '"', escape = '"', columns = {
        id: 'BIGINT', ts: 'TIMESTAMP', symbol: 'VARCHAR', side: 'VARCHAR', qty: 'INTEGER', price: 'DOUBLE',
        venue: 'VARCHAR', account: 'VARCHAR', note: 'VARCHAR'})
    ORDER BY symbol, price DESC, id
) TO 'out.csv' (FORMAT csv, HEADER);
