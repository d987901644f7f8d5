-- DuckDB's query for the workloads json-file and cold-start. It is fastest when it reads
-- only the columns in use, leaves the time as text, and need not keep the order.
SET preserve_insertion_order = false;
COPY (
    SELECT id, ts, symbol, lower(side) AS side, qty * price AS notional, trader.desk AS desk
    FROM read_json(getenv('IN'), format = 'newline_delimited', columns = {
        id: 'BIGINT', ts: 'VARCHAR', symbol: 'VARCHAR', side: 'VARCHAR', qty: 'INTEGER', price: 'DOUBLE',
        venue: 'VARCHAR', trader: 'STRUCT("desk" VARCHAR)'})
    WHERE qty >= 100 AND venue <> 'DARK'
) TO 'out.jsonl' (FORMAT json);
