-- Filters and reshapes CSV.
SET preserve_insertion_order = false;
COPY (
    SELECT id, ts, path, referrer, upper(device) AS device, bytes / 1024 AS kilobytes
    FROM read_csv(getenv('IN'), auto_detect = false, header = true, quote = '"', escape = '"', columns = {
        id: 'BIGINT', ts: 'TIMESTAMP', user_id: 'BIGINT', method: 'VARCHAR', device: 'VARCHAR', path: 'VARCHAR',
        referrer: 'VARCHAR', agent: 'VARCHAR', status: 'INTEGER', bytes: 'BIGINT', latency: 'DOUBLE'})
    WHERE status < 400 AND method <> 'POST'
) TO 'out.csv' (FORMAT csv, HEADER);
