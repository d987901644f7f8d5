-- DuckDB's query for the workload window. It reads only the columns in use.
SET preserve_insertion_order = false;
COPY (
    SELECT symbol, date_trunc('minute', ts) AS window_start, window_start + INTERVAL 1 MINUTE AS window_end,
        arg_min(price, id) AS open, max(price) AS high, min(price) AS low, arg_max(price, id) AS close, sum(qty) AS volume
    FROM read_json(getenv('IN'), format = 'newline_delimited', columns = {
        id: 'BIGINT', ts: 'TIMESTAMP', symbol: 'VARCHAR', qty: 'INTEGER', price: 'DOUBLE'})
    GROUP BY symbol, window_start
) TO 'out.jsonl' (FORMAT json);
