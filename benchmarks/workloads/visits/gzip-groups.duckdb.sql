-- Totals gzipped CSV in 15 groups.
SET preserve_insertion_order = false;
COPY (
    SELECT method, device, count(*) AS n, sum(bytes) AS bytes, avg(latency) AS latency
    FROM read_csv(getenv('IN'), auto_detect = false, header = true, quote = '"', escape = '"', columns = {
        id: 'BIGINT', ts: 'TIMESTAMP', user_id: 'BIGINT', method: 'VARCHAR', device: 'VARCHAR', path: 'VARCHAR',
        referrer: 'VARCHAR', agent: 'VARCHAR', status: 'INTEGER', bytes: 'BIGINT', latency: 'DOUBLE'})
    GROUP BY method, device
) TO 'out.csv' (FORMAT csv, HEADER);
