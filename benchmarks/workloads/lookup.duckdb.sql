-- DuckDB's query for the workload lookup. Unlike jobrun, it need not keep the order of the rows.
SET preserve_insertion_order = false;
COPY (
    FROM read_csv(getenv('IN') || '/orders.csv', auto_detect = false, header = true, quote = '"', escape = '"', columns = {
        id: 'BIGINT', ts: 'TIMESTAMP', symbol: 'VARCHAR', side: 'VARCHAR', qty: 'INTEGER', price: 'DOUBLE',
        venue: 'VARCHAR', account: 'VARCHAR', note: 'VARCHAR'}) AS orders
    LEFT JOIN read_csv(getenv('IN') || '/customers.csv', auto_detect = false, header = true, columns = {
        account: 'VARCHAR', name: 'VARCHAR', country: 'VARCHAR'}) AS customers USING (account)
) TO 'out.csv' (FORMAT csv, HEADER);
