-- Filters and reshapes JSON Lines.
SET preserve_insertion_order = false;
COPY (
    SELECT id, ts, path, referrer, upper(device) AS device, bytes / 1024 AS kilobytes
    FROM read_json(getenv('IN'), format = 'newline_delimited', columns = {
        id: 'BIGINT', ts: 'VARCHAR', user_id: 'BIGINT', method: 'VARCHAR', device: 'VARCHAR', path: 'VARCHAR',
        referrer: 'VARCHAR', agent: 'VARCHAR', status: 'INTEGER', bytes: 'BIGINT', latency: 'DOUBLE'})
    WHERE status < 400 AND method <> 'POST'
) TO 'out.jsonl' (FORMAT json);
