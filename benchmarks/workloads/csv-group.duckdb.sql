-- DuckDB's query for the workload csv-group. Declaring the layout spares it the sampling.
SET preserve_insertion_order = false;
COPY (
    SELECT symbol, side, count(*) AS n, sum(qty) AS qty, avg(price) AS price
    FROM read_csv(getenv('IN'), auto_detect = false, header = true, quote = '"', escape = '"', columns = {
        id: 'BIGINT', ts: 'TIMESTAMP', symbol: 'VARCHAR', side: 'VARCHAR', qty: 'INTEGER', price: 'DOUBLE',
        venue: 'VARCHAR', account: 'VARCHAR', note: 'VARCHAR'})
    GROUP BY symbol, side
) TO 'out.csv' (FORMAT csv, HEADER);
